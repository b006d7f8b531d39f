//! The kernel threads that ghosts have just had.
//!
//! A thread counts against `RLIMIT_NPROC` and a cgroup's `pids.max` for a moment after it can be joined.
//! So near a limit, whoever is refused a thread waits for these to go, and tries again.

use std::ffi::c_int;
use std::time::{Duration, Instant};
use std::{process, thread};

use libc::pid_t;

use crate::mode;

/// A thread that stays longer than this is held by a debugger, or is a new one with the same id.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Leaving(Vec<pid_t>);

impl Leaving {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(64))
    }

    pub(super) fn add(&mut self, thread: pid_t) {
        self.0.push(thread);
    }

    pub(super) fn forget_gone(&mut self) {
        let process = process::id() as pid_t;
        // SAFETY: signal 0 is not sent: it only asks whether the thread exists.
        self.0.retain(|&thread| unsafe { libc::tgkill(process, thread, 0) } == 0);
    }

    /// Waits until all have gone, and says whether there were any.
    pub(super) fn wait(&mut self) -> bool {
        let (were_any, end) = (!self.0.is_empty(), Instant::now() + LONGEST_WAIT);
        self.forget_gone();
        while !self.0.is_empty() && Instant::now() < end {
            mode::unpatched(|| thread::sleep(Duration::from_micros(50)));
            self.forget_gone();
        }
        self.0.clear();
        were_any
    }

    /// `code` is what `create`, a call of `pthread_create`, has just given.
    pub(super) fn retry_if_refused(
        &mut self,
        code: c_int,
        create: impl FnOnce() -> c_int,
    ) -> c_int {
        if code != libc::EAGAIN {
            return code;
        }
        self.wait();
        create()
    }
}
