//! Giving a worker to a spare thread when a virtual thread holds it for too long.
//!
//! The watchdog calls [`HandOff::check`]. That only starts a spare thread, which then tries to close the
//! worker's `gate` itself. So a worker is never without a thread: if none can be had, it stays with its
//! task. The thread that was left behind becomes a spare at the task's next wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use log::Level;

use super::current;
use super::seat::Standby;
use super::shared::{Counts, Shared};
use crate::engine::base::Count;
use crate::engine::pool::{Job, Pool};

/// How often the gates are sampled. A turn that is seen three times has lasted 8 to 12 ms.
const PERIOD: Duration = Duration::from_millis(4);
const LONGEST_TURN: Duration = Duration::from_millis(8);
/// Long turns come in bursts, whose delays would add up. So for the next few turns after a hand-off, both
/// of the times above are this.
const IN_BURST: Duration = Duration::from_millis(1);
const TURNS_OF_A_BURST: u64 = 16;

/// How many tasks may be left behind at once.
const LIMIT: u64 = 256;
/// If none of them comes back for this long, they may be waiting for a task that is queued behind a stuck
/// one. The limit then gives way, until one does.
const DEADLOCK_AFTER: Duration = Duration::from_secs(1);

/// The threads that take workers over. One ends after a second without a worker.
pub(crate) type Spares = Pool<TakeOver>;

pub(crate) struct TakeOver {
    worker: Standby,
    turn: u64,
    is_pending: Arc<AtomicBool>,
}

impl Job for TakeOver {
    const THREAD_NAME: &str = "withy-worker";
    const CAN_WAIT: bool = false;

    fn run(self) {
        let seat = self.worker.take_over(self.turn);
        self.is_pending.store(false, Relaxed);
        if let Some(seat) = seat {
            current::run(seat, None);
        }
    }
}

pub(crate) struct HandOff {
    runtime: Arc<Shared>,
    spares: Arc<Spares>,
    workers: Vec<Watched>,
    /// Since when it has been at the limit with no task coming back, and how many had come back by then.
    at_limit: Option<(Instant, u64)>,
    /// How often the limit or the system has refused a thread.
    refusals: u64,
}

struct Watched {
    standby: Standby,
    /// The last turn that the gate was open for, and when that was first seen.
    turn: (u64, Instant),
    /// The last turn that a spare was called for, and when.
    called: Option<(u64, Instant)>,
    /// A spare has been called, and has not tried the gate yet.
    is_pending: Arc<AtomicBool>,
}

impl HandOff {
    pub(crate) fn new(runtime: Arc<Shared>, spares: Arc<Spares>, workers: Vec<Standby>) -> Self {
        let watch = |standby| Watched {
            standby,
            turn: (0, Instant::now()),
            called: None,
            is_pending: Arc::default(),
        };
        let workers = workers.into_iter().map(watch).collect();
        Self { runtime, spares, workers, at_limit: None, refusals: 0 }
    }

    /// Calls a spare for each worker that is stuck, and says how soon to check again.
    pub(crate) fn check(&mut self) -> Duration {
        let now = Instant::now();
        for index in 0..self.workers.len() {
            if self.workers[index].is_stuck(now) && self.has_room(now) {
                self.call_spare(index, now);
            }
        }
        if self.workers.iter().any(|it| it.is_in_burst(now)) { IN_BURST } else { PERIOD }
    }

    fn has_room(&mut self, now: Instant) -> bool {
        let sum = |count: fn(&Counts) -> &Count| -> u64 {
            self.runtime.workers.iter().map(|worker| count(&worker.counts).get()).sum()
        };
        let (left_behind, come_back) = (sum(|it| &it.left_behind), sum(|it| &it.come_back));
        let pending = self.workers.iter().filter(|it| it.is_pending.load(Relaxed)).count();
        if left_behind + (pending as u64) < LIMIT {
            self.at_limit = None;
            return true;
        }
        if let Some((since, _)) = self.at_limit.filter(|&(_, before)| before == come_back) {
            return now > since + DEADLOCK_AFTER;
        }
        self.at_limit = Some((now, come_back));
        self.warn(&format!("{LIMIT} tasks have threads of their own already"));
        false
    }

    fn call_spare(&mut self, index: usize, now: Instant) {
        let Watched { standby, turn: (turn, _), called, is_pending } = &mut self.workers[index];
        is_pending.store(true, Relaxed);
        let job = TakeOver { worker: standby.clone(), turn: *turn, is_pending: is_pending.clone() };
        match self.spares.submit(job) {
            Ok(_) => *called = Some((*turn, now)),
            Err((_, error)) => {
                is_pending.store(false, Relaxed);
                self.warn(&error.to_string());
            }
        }
    }

    /// It warns ever more rarely.
    fn warn(&mut self, cause: &str) {
        self.refusals += 1;
        if self.refusals.is_power_of_two() {
            let line = format_args!(
                "a virtual thread that computes or blocks is holding up its worker, which cannot \
                 leave it behind: {cause}; run fewer such tasks at once"
            );
            self.runtime.log.log(Level::Warn, line);
        }
    }
}

impl Watched {
    fn is_stuck(&mut self, now: Instant) -> bool {
        let Some(turn) = self.standby.remote().gate.turn() else { return false };
        if turn != self.turn.0 {
            self.turn = (turn, now);
        }
        let longest = if self.is_in_burst(now) { IN_BURST } else { LONGEST_TURN };
        now >= self.turn.1 + longest && !self.is_pending.load(Relaxed)
    }

    fn is_in_burst(&self, now: Instant) -> bool {
        self.called.is_some_and(|(turn, at)| {
            self.turn.0 <= turn + TURNS_OF_A_BURST && now < at + LONGEST_TURN
        })
    }
}
