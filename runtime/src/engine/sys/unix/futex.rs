//! Sleeping on a word of memory. The calls bypass libc, so that no hook turns them into a switch.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags, Timespec};

/// Blocks the thread if `word` holds `expected`, for at most `time`. It may return early.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, time: Option<Duration>) {
    let time = time.and_then(|time| Timespec::try_from(time).ok());
    let _ = futex::wait(word, Flags::PRIVATE, expected, time.as_ref());
}

/// Wakes one thread that waits on `word`.
pub(crate) fn futex_wake(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::PRIVATE, 1);
}
