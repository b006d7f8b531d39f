//! The coarse clock that dates waits for dumps, and the sleep of the watchdog that advances it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::Thread;
use std::time::Instant;

use crate::engine::base::atomic::AtomicBool;

pub(crate) struct Clock {
    began: Instant,
    /// Milliseconds since `began`, as of the last `tick`. Reading the real clock at each wait would
    /// cost more than the switch.
    millis: AtomicU64,
    /// The thread that ticks while any worker is awake, if there is one.
    pub(crate) watchdog: OnceLock<Thread>,
    pub(crate) watchdog_is_parked: AtomicBool,
}

impl Clock {
    pub(super) fn new() -> Self {
        let (millis, watchdog, watchdog_is_parked) = Default::default();
        Self { began: Instant::now(), millis, watchdog, watchdog_is_parked }
    }

    #[inline]
    pub(super) fn get(&self) -> u64 {
        self.millis.load(Relaxed)
    }

    /// Brings it up to date, and reads it.
    pub(crate) fn tick(&self) -> u64 {
        let now = self.began.elapsed().as_millis() as u64;
        if now > self.get() {
            self.millis.fetch_max(now, Relaxed);
        }
        now
    }

    pub(super) fn tick_unless_watchdog_does(&self) {
        if self.watchdog.get().is_none() {
            self.tick();
        }
    }

    /// Says whether the watchdog may park until it is unparked.
    ///
    /// It sets its flag and then looks at the workers; a worker wakes and then looks at the flag. So
    /// one of them sees the other.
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
            self.watchdog.get().into_iter().for_each(Thread::unpark);
        }
    }
}
