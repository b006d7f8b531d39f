//! The watchdog's sampling of turns that are each too short for a warning, but add up.
//!
//! To see those it must sample often, and each sample delays a worker that shares its core. That is worth
//! it only while some worker has real work, and has lately been held up.

use std::time::{Duration, Instant};

use crate::engine::worker::{Remote, Shared};

const FINE_TICK: Duration = Duration::from_millis(5);
/// A turn that has been seen to last for this long is a stall.
const SHORTEST_STALL: Duration = Duration::from_millis(10);
/// The least that a stall adds to a worker's own measure of delay, which may be two ticks short.
const SIGN_OF_STALL: Duration = Duration::from_millis(2);
/// How often the choice of tick is made again.
const REVIEW: Duration = Duration::from_millis(50);

pub(super) struct ShortStalls {
    /// The limit for one turn, above which it has a warning of its own.
    limit: Duration,
    workers: Vec<Tally>,
    reviewed_at: Instant,
    may_any_stall: bool,
}

#[derive(Clone)]
struct Tally {
    /// The worker's busy time at the last review.
    busy: Duration,
    /// How much of its present turn has been counted.
    counted: Duration,
    /// The time that it has spent in short stalls since `since`.
    stalled: Duration,
    since: Instant,
}

impl ShortStalls {
    pub(super) fn new(workers: usize, limit: Duration) -> Self {
        let (zero, now) = (Duration::ZERO, Instant::now());
        let workers = vec![Tally { busy: zero, counted: zero, stalled: zero, since: now }; workers];
        Self { limit, workers, reviewed_at: now, may_any_stall: false }
    }

    /// How soon to sample again: soon while a worker that may have stalled is busy for a tenth of its time.
    pub(super) fn tick(&mut self, runtime: &Shared) -> Duration {
        let elapsed = self.reviewed_at.elapsed();
        if elapsed >= REVIEW {
            self.reviewed_at += elapsed;
            self.may_any_stall = false;
            for (tally, worker) in self.workers.iter_mut().zip(&runtime.workers) {
                let before = std::mem::replace(&mut tally.busy, worker.load.busy());
                self.may_any_stall |= tally.busy.saturating_sub(before) >= elapsed / 10
                    && worker.load.longest_delay() >= SIGN_OF_STALL;
            }
        }
        if self.may_any_stall { FINE_TICK } else { Duration::MAX }
    }

    /// Notes that `worker`'s present turn has lasted for `held`. If short stalls have now taken half of
    /// a window of eight limits, this gives their sum and the time that they fell in.
    pub(super) fn note(&mut self, worker: &Remote, held: Duration) -> Option<(Duration, Duration)> {
        // An awake worker that has not switched since the last sample may have slept in between.
        let (held, tally) =
            (held.min(worker.load.present_stretch() + FINE_TICK), &mut self.workers[worker.index]);
        worker.load.note_turn(held);
        if held < SHORTEST_STALL || held > self.limit {
            let counted = std::mem::take(&mut tally.counted);
            if held > self.limit {
                tally.stalled = tally.stalled.saturating_sub(counted);
            }
            return None;
        }
        if tally.since.elapsed() > self.limit.saturating_mul(8) {
            (tally.stalled, tally.since) = (Duration::ZERO, Instant::now() - held);
        }
        // On average a turn begins half a tick before its first sample, and ends as long after its last.
        let held = held + FINE_TICK;
        // A longer gap between samples means that the whole process was held up, and not by this turn.
        let new = held.saturating_sub(std::mem::replace(&mut tally.counted, held));
        tally.stalled += new.min(SHORTEST_STALL + 2 * FINE_TICK);
        (tally.stalled >= self.limit.saturating_mul(4)).then(|| {
            let since = std::mem::replace(&mut tally.since, Instant::now());
            (std::mem::take(&mut tally.stalled), since.elapsed())
        })
    }
}
