//! Spinning before a sleep, for a thread that another is likely to wake at once.
//!
//! A sleep and its wake-up cost both threads several microseconds. A spin that fails costs more, so each
//! failure doubles the number of chances that are passed up. It never calls `sched_yield`, which on a
//! busy machine gives the core away for a whole time slice.

use std::cell::Cell;
use std::hint::spin_loop;
use std::time::{Duration, Instant};

/// About what a sleep and a wake-up take together.
const LONGEST: Duration = Duration::from_micros(20);
const MOST_SKIPS: u16 = 255;

/// One thread's record of how its spins have gone.
#[derive(Default)]
pub(crate) struct Spin {
    skips_left: Cell<u16>,
    skips_after_failure: Cell<u16>,
}

impl Spin {
    pub(crate) const fn new() -> Self {
        Self { skips_left: Cell::new(0), skips_after_failure: Cell::new(0) }
    }

    /// Says whether `is_done` became true. If not, the caller should sleep.
    pub(crate) fn until(&self, is_done: impl Fn() -> bool) -> bool {
        self.for_at_most(LONGEST, is_done)
    }

    /// The same, with another limit.
    pub(crate) fn for_at_most(&self, longest: Duration, is_done: impl Fn() -> bool) -> bool {
        // In a model no time would pass, and a second look would show nothing new.
        if cfg!(all(test, withy_loom)) {
            return is_done();
        }
        if self.skips_left.replace(self.skips_left.get().saturating_sub(1)) > 0 {
            return false;
        }
        let mut end = None;
        loop {
            for _ in 0..16 {
                if is_done() {
                    self.skips_after_failure.update(|skips| skips / 2);
                    return true;
                }
                spin_loop();
            }
            let now = Instant::now();
            if now > *end.get_or_insert(now + longest) {
                self.skips_after_failure.update(|skips| MOST_SKIPS.min(2 * skips + 1));
                self.skips_left.set(self.skips_after_failure.get());
                return false;
            }
        }
    }
}

#[cfg(all(test, not(withy_loom)))]
mod tests {
    use super::*;

    #[test]
    fn spins_that_always_fail_become_rare_and_ones_that_win_come_back() {
        let spin = Spin::default();
        let has_spun = |_: &u32| {
            let was_asked = Cell::new(false);
            let never = || {
                was_asked.set(true);
                false
            };
            assert!(!spin.until(never));
            was_asked.get()
        };
        assert!((0..10_000).filter(has_spun).count() < 50);
        assert!((0..1000).filter(|_| spin.until(|| true)).count() >= 1000 - 255);
    }
}
