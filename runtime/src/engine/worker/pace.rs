//! When a worker asks the kernel for events: how often if it is never idle, and how soon if it is.
//!
//! A poll costs a system call, and a switch a few nanoseconds. So the worker polls after a *stride* of
//! switches, which grows while tasks are quick and drops to nothing when they compute.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::engine::base::Spin;
use crate::engine::sys;

const MAX_STRIDE: usize = 128;
/// Polls that are further apart than this mean that tasks compute.
const SLOW: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(crate) struct Pace {
    stride: Cell<usize>,
    switches_left: Cell<usize>,
    last_poll: Cell<Option<Instant>>,
    /// The kernel's coarse clock at the last poll. It ends a long stride of tasks that have turned slow.
    last_tick: Cell<u64>,
    /// Mail ended the last sleep.
    expects_mail: Cell<bool>,
    has_yielded: Cell<bool>,
    spin: Spin,
}

impl Pace {
    /// Counts a round of `switches`, and says whether to poll now. The clock is read only if a poll
    /// could wake somebody.
    #[inline]
    pub(super) fn is_poll_due(&self, switches: usize, has_waiters: bool) -> bool {
        let Some(left) = self.switches_left.get().checked_sub(switches) else { return true };
        self.switches_left.set(left);
        has_waiters && self.last_tick.get() != sys::coarse_clock()
    }

    pub(super) fn note_poll(&self) {
        let now = Instant::now();
        let slow = self.last_poll.replace(Some(now)).is_some_and(|last| now > last + SLOW);
        self.stride.set(if slow { 0 } else { (self.stride.get() * 2 + 1).min(MAX_STRIDE) });
        self.switches_left.set(self.stride.get());
        self.last_tick.set(sys::coarse_clock());
    }

    /// A sleep is a poll too, and says nothing of how quick the tasks are.
    pub(super) fn note_sleep(&self) {
        self.last_poll.set(None);
        self.switches_left.set(self.stride.get());
    }

    #[inline]
    pub(super) fn note_yield(&self) {
        self.has_yielded.set(true);
    }

    /// Whether a task has yielded since this was last asked.
    #[inline]
    pub(crate) fn take_yield(&self) -> bool {
        self.has_yielded.take()
    }

    #[inline]
    pub(super) fn expect_mail(&self, is_expected: bool) {
        self.expects_mail.set(is_expected);
    }

    /// For a worker that is about to sleep. If it expects mail, this spins, and says whether any came.
    #[inline]
    pub(super) fn spin_until(&self, has_mail: impl Fn() -> bool) -> bool {
        self.expects_mail.get() && self.spin.until(has_mail)
    }

    /// Makes a poll due at the end of this round, for a task that has used its whole turn.
    pub(crate) fn poll_soon(&self) {
        self.switches_left.set(0);
    }
}
