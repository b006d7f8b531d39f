//! The real thread that delivers the futex wakes which their makers cannot.
//!
//! A global allocator may release a lock at any allocation: while a worker is changing its deque, or
//! while someone holds the lock of a mailbox. Waking a virtual thread from there would use those again.
//! So the wake is only promised in the table, and a courier keeps the promise.
//!
//! It also runs *errands*: calls that a pinned thread must not make on its own kernel thread.
//!
//! The pool of blocks has one, so there is a courier for as long as there is any virtual thread.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst};
use std::{io, ptr, thread};

use super::ghost;
use super::process::{Process, futex};
use crate::mode;

/// A call for the courier to make. It lies on the stack of a thread that waits for `is_done`.
struct Errand<'a> {
    call: &'a dyn Fn() -> c_int,
    result: AtomicI32,
    is_done: AtomicU32,
}

/// Has the courier make `call`, and blocks the kernel thread meanwhile.
///
/// # Safety
///
/// `call` may be made on another thread, and some virtual thread lasts until this returns.
pub(super) unsafe fn run_errand(process: &Process, call: &dyn Fn() -> c_int) -> c_int {
    let errand = Errand { call, result: 0.into(), is_done: 0.into() };
    let address = ptr::from_ref(&errand).cast_mut().cast();
    mode::unpatched(|| {
        while process.errand.compare_exchange(ptr::null_mut(), address, SeqCst, SeqCst).is_err() {
            thread::yield_now();
        }
        process.call_couriers();
        while errand.is_done.load(SeqCst) == 0 {
            futex(errand.is_done.as_ptr(), libc::FUTEX_WAIT, 0);
        }
    });
    errand.result.load(SeqCst)
}

fn take_errand(process: &Process) {
    let errand = process.errand.swap(ptr::null_mut(), SeqCst).cast::<Errand<'_>>();
    if !errand.is_null() {
        // SAFETY: it lasts until `is_done` is set. A wake at the address that it had does no harm.
        unsafe {
            (*errand).result.store(((*errand).call)(), SeqCst);
            let word = (*errand).is_done.as_ptr();
            (*errand).is_done.store(1, SeqCst);
            futex(word, libc::FUTEX_WAKE, 1);
        }
    }
}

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
                take_errand(process);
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
