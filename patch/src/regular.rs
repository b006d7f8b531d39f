//! Which descriptors are known to be regular files, whose `read` and `write` never have to wait.
//!
//! Finding that out takes two system calls, which would double or treble the cost of each small read. A
//! close that no hook sees leaves a number marked, and a `read` of its next file may then block the kernel
//! thread. So only virtual threads use the marks: their worker goes on without them.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use withy_runtime::internal;

/// Higher numbers are never marked. Only the pages that are used take memory.
static MARKS: [AtomicBool; 1 << 20] = [const { AtomicBool::new(false) }; 1 << 20];

#[inline]
fn mark_of(fd: RawFd) -> Option<&'static AtomicBool> {
    MARKS.get(fd as usize)
}

#[inline]
pub(crate) fn is_known(fd: RawFd) -> bool {
    mark_of(fd).is_some_and(|mark| mark.load(Relaxed)) && internal::is_virtual()
}

pub(crate) fn remember(fd: RawFd) {
    mark_of(fd).filter(|_| internal::is_virtual()).inspect(|mark| mark.store(true, Relaxed));
}

/// For a number that is being closed, or has turned out to be another kind of file.
#[inline]
pub(crate) fn forget(fd: RawFd) {
    mark_of(fd).filter(|mark| mark.load(Relaxed)).inspect(|mark| mark.store(false, Relaxed));
}
