//! The clock that dates waits for dumps, and the sleep of the watchdog that advances it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{self, AtomicU64};

use crate::engine::base::atomic::AtomicBool;
use crate::engine::sys::coarse_clock;
use crate::engine::wake::Parker;

/// A copy of the kernel's coarse clock. To read even that at each wait would cost more than the switch.
#[derive(Default)]
pub(crate) struct Clock {
    /// In milliseconds, as of the last `tick`.
    millis: AtomicU64,
    /// The watchdog ticks while any worker is awake. Without one, the workers do.
    pub(crate) has_watchdog: atomic::AtomicBool,
    /// What the watchdog sleeps on.
    pub(crate) watchdog: Parker,
    /// It sleeps until a worker wakes.
    pub(crate) watchdog_is_parked: AtomicBool,
}

impl Clock {
    pub(super) fn new() -> Self {
        let clock = Self::default();
        clock.tick();
        clock
    }

    #[inline]
    pub(super) fn get(&self) -> u64 {
        self.millis.load(Relaxed)
    }

    /// Brings the copy up to date, and reads it.
    pub(crate) fn tick(&self) -> u64 {
        let now = coarse_clock() / 1_000_000;
        if now > self.get() {
            self.millis.fetch_max(now, Relaxed);
        }
        now
    }

    pub(super) fn tick_unless_watchdog_does(&self) {
        if !self.has_watchdog.load(Relaxed) {
            self.tick();
        }
    }

    /// Says whether the watchdog may park until a worker wakes.
    ///
    /// The watchdog sets its flag and then checks the workers; a worker wakes and then checks the flag.
    /// So one of them sees the other.
    pub(crate) fn watchdog_may_park(&self, all_asleep: impl FnOnce() -> bool) -> bool {
        self.watchdog_is_parked.store(true, SeqCst);
        let may_park = all_asleep();
        if !may_park {
            self.watchdog_is_parked.store(false, SeqCst);
        }
        may_park
    }

    /// For a worker that has just woken.
    pub(super) fn unpark_watchdog(&self) {
        if self.watchdog_is_parked.load(SeqCst) && self.watchdog_is_parked.swap(false, SeqCst) {
            self.tick();
            self.watchdog.nudge();
        }
    }
}
