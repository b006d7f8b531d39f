//! How std starts a thread, which is learnt by watching it start one.

use std::cell::Cell;
use std::{io, thread};

#[derive(Clone, Copy)]
pub(super) struct StdThread {
    /// What std gives `pthread_create`. Only a thread with this routine is adopted: a C library's may end
    /// with `pthread_exit`, be cancelled or be signalled, and mostly waits in locks that cannot yield.
    pub(super) routine: usize,
    /// How often the new thread calls `gettid` before its closure, for the report of a stack overflow.
    pub(super) gettid_calls: u32,
}

thread_local! {
    static LAST_ROUTINE: Cell<usize> = const { Cell::new(0) };
    static GETTID_CALLS: Cell<u32> = const { Cell::new(0) };
}

impl StdThread {
    /// Runs `f` on a new real thread, and tells it what was seen.
    pub(super) fn watch<T: Send + 'static>(f: fn(Self) -> T) -> io::Result<T> {
        let (sender, routine) = std::sync::mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let gettid_calls = GETTID_CALLS.get();
            f(Self { routine: routine.recv().expect("the creator sends it"), gettid_calls })
        })?;
        sender.send(LAST_ROUTINE.get()).expect("the thread waits for it");
        Ok(thread.join().expect("the self-test does not panic"))
    }
}

/// The caller is starting a real thread.
pub(super) fn note_routine(routine: usize) {
    LAST_ROUTINE.set(routine);
}

/// Counts a call of `gettid`, and says how many the caller had made before.
pub(super) fn count_gettid() -> u32 {
    GETTID_CALLS.replace(GETTID_CALLS.get().saturating_add(1))
}
