//! The real thread that delivers the futex wakes which their makers cannot.
//!
//! A global allocator may release a lock at any allocation: while a worker is changing its deque, or
//! while someone holds the lock of a mailbox. Waking a virtual thread from there would use those again.
//! So the wake is only promised in the table, and a courier keeps the promise.
//!
//! Each pool of blocks has one, so there is a courier for as long as any virtual thread can be waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, thread};

use super::ghost;
use super::process::Process;

/// Dropping it ends the thread.
pub(super) struct Courier {
    process: &'static Process,
    is_dismissed: Arc<AtomicBool>,
}

impl Courier {
    pub(super) fn start(process: &'static Process) -> io::Result<Self> {
        let courier = Self { process, is_dismissed: Arc::default() };
        let is_dismissed = courier.is_dismissed.clone();
        thread::Builder::new().name("withy-courier".to_owned()).spawn(move || {
            ghost::block_signals();
            loop {
                let calls = process.count_calls();
                if is_dismissed.load(SeqCst) {
                    return;
                }
                process.futexes.keep_promises();
                process.wait_for_call(calls);
            }
        })?;
        Ok(courier)
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.is_dismissed.store(true, SeqCst);
        self.process.call_couriers();
    }
}
