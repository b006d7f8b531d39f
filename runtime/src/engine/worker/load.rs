//! How busy one worker is, and how long that makes its tasks wait.
//!
//! A clock costs more than a switch, so the worker times only *stretches*: the runs of turns between
//! one poll or sleep and the next. A socket or a timer that comes due during a stretch is noticed at
//! its end, on average after half of it, and its task then waits for half of the next round. So a
//! stretch's length stands for the delay of whatever becomes ready in it.
//!
//! Even so the exact clock would cost a lightly loaded server 2%, so this uses the coarse one. Its ticks
//! fall in stretches as often as the worker is busy, which makes the sum right. But one stretch may be a
//! tick shorter than it seems, so that much is taken off each delay.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::engine::base::Count;
use crate::engine::sys::coarse_clock;

/// What is *recent* is this period and the one before. A period is 2^33 ns, or 8.6 s.
const PERIOD_BITS: u32 = 33;
/// No system's coarse clock has a longer tick.
const LONGEST_TICK: u64 = 10_000_000;
const IDLE: u64 = u64::MAX;

/// Times are nanoseconds since `began`. The worker writes it, apart from the last three fields.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Load {
    began: u64,
    /// The least step that the clock has been seen to make.
    tick: Count,
    /// Twice the busy time while the worker is idle, and one more than twice the idle time while it is
    /// busy. So one word says both, and does not change from poll to poll.
    total: Count,
    /// When the present stretch began, or `IDLE`; and the worker's count of switches then.
    since: Count,
    switches_then: Count,
    /// For each recent period: its number, and the sum of the squares of its stretches in microseconds.
    squares: [(Count, Count); 2],
    longest_stretch: RecentMax,
    longest_turn: RecentMax,
    /// The greatest busy time that a reader has been given, so that none sees it go back.
    reported: AtomicU64,
    /// The CPU time that its tasks have been seen to take on other threads.
    elsewhere: AtomicU64,
}

/// For each recent period: its number, above the greatest time, in microseconds up to an hour.
#[derive(Default)]
struct RecentMax([AtomicU64; 2]);

impl RecentMax {
    #[inline]
    fn note(&self, now: u64, time: u64) {
        let period = now >> PERIOD_BITS;
        let (slot, packed) =
            (&self.0[period as usize % 2], period << 32 | (time / 1000).min(u32::MAX.into()));
        if packed > slot.load(Relaxed) {
            slot.fetch_max(packed, Relaxed);
        }
    }

    fn get(&self, now: u64) -> Duration {
        let recent = self.0.iter().map(|it| it.load(Relaxed)).filter(|it| is_recent(it >> 32, now));
        Duration::from_micros(recent.map(|packed| u64::from(packed as u32)).max().unwrap_or(0))
    }
}

fn is_recent(period: u64, now: u64) -> bool {
    period + 1 >= now >> PERIOD_BITS
}

impl Load {
    /// A worker is idle until its loop begins.
    pub(super) fn new() -> Self {
        let load = Self { began: coarse_clock(), ..Self::default() };
        load.tick.set(LONGEST_TICK);
        load.since.set(IDLE);
        load
    }

    fn now(&self) -> u64 {
        coarse_clock() - self.began
    }

    // For the worker, which passes its count of switches.

    #[inline]
    pub(super) fn note_busy(&self, switches: u64) {
        if self.since.get() == IDLE {
            let now = self.now();
            self.total.set((now - self.total.get() / 2) * 2 + 1);
            self.since.set(now);
            self.switches_then.set(switches);
        }
    }

    #[inline]
    pub(super) fn note_idle(&self, switches: u64) {
        if self.since.get() != IDLE {
            self.note_poll(switches);
            self.total.set((self.since.get() - self.total.get() / 2) * 2);
            self.since.set(IDLE);
        }
    }

    /// Ends the present stretch, if there is one, and begins the next.
    #[inline]
    pub(super) fn note_poll(&self, switches: u64) {
        let (since, now) = (self.since.get(), self.now());
        if since < now {
            self.note_stretch(now, now - since, switches - self.switches_then.get());
            self.since.set(now);
        }
        self.switches_then.set(switches);
    }

    fn note_stretch(&self, now: u64, stretch: u64, turns: u64) {
        self.tick.set(self.tick.get().min(stretch));
        let (delay, period) = (stretch - self.tick.get(), now >> PERIOD_BITS);
        let (number, sum) = &self.squares[period as usize % 2];
        let before = if number.get() == period { sum.get() } else { 0 };
        sum.set(before.saturating_add((stretch / 1000).saturating_mul(delay / 1000)));
        number.set(period);
        self.longest_stretch.note(now, delay);
        // The longest of its turns is at least their mean.
        self.longest_turn.note(now, delay / turns.max(1));
    }

    // For any thread. The present stretch counts as far as it has got, so a stuck worker shows.

    pub(crate) fn present_stretch(&self) -> Duration {
        let since = self.since.get();
        Duration::from_nanos(self.now().saturating_sub(since).saturating_sub(self.tick.get()))
    }

    /// Notes a turn that was seen from outside to last for `time`.
    pub(crate) fn note_turn(&self, time: Duration) {
        self.longest_turn.note(self.now(), time.as_nanos() as u64);
    }

    pub(crate) fn busy(&self) -> Duration {
        let (now, total) = (self.now(), self.total.get());
        let busy = if total % 2 == 0 { total / 2 } else { now.saturating_sub(total / 2) };
        Duration::from_nanos(
            self.reported.fetch_max(busy, Relaxed).max(busy) + self.elsewhere.load(Relaxed),
        )
    }

    pub(crate) fn add_busy(&self, time: Duration) {
        self.elsewhere.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn longest_turn(&self) -> Duration {
        self.longest_turn.get(self.now())
    }

    pub(crate) fn longest_delay(&self) -> Duration {
        // In the other order, a stretch that ends between the two reads would be missed.
        self.present_stretch().max(self.longest_stretch.get(self.now()))
    }

    /// The mean, over all recent moments, of the length of the stretch that each fell in.
    pub(crate) fn mean_delay(&self) -> Duration {
        let (present, now) = (self.present_stretch().as_secs_f64(), self.now());
        let recent = self.squares.iter().filter(|(period, _)| is_recent(period.get(), now));
        let squares =
            recent.map(|(_, sum)| sum.get() as f64 / 1e12).sum::<f64>() + present * present;
        let start = (now >> PERIOD_BITS).saturating_sub(1) << PERIOD_BITS;
        let mean = squares / ((now - start + 1) as f64 / 1e9);
        // A stretch that began before the recent periods would otherwise count for more than it lasted.
        Duration::from_secs_f64(mean).min(self.longest_delay())
    }
}

#[cfg(all(test, not(withy_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_maximum_lasts_for_its_own_period_and_the_next() {
        let (max, period) = (RecentMax::default(), 1 << PERIOD_BITS);
        max.note(period, 9000);
        max.note(period + 1, 2000);
        max.note(2 * period, 5000);
        assert_eq!([2, 3, 4].map(|n| max.get(n * period).as_micros()), [9, 5, 0]);
        max.note(3 * period, 1000);
        assert_eq!(max.get(4 * period).as_micros(), 1);
    }
}
