//! Giving a worker to a spare thread when a virtual thread holds it for too long.
//!
//! Nothing can stop a task that is inside libc or the kernel. So the task keeps the kernel thread, and the
//! worker moves:
//!
//! 1. The watchdog sees that a turn has lasted too long, or that turn after turn sleeps in the kernel; or the
//!    task says that it is about to block.
//! 2. The watchdog calls a spare thread. If none can be had, the worker simply stays with its task.
//! 3. The spare tries to close the worker's `gate` for that turn. If it wins, it runs the worker's loop.
//! 4. The task is now `away`. When its turn ends, its thread finds the gate lost, mails the task's request
//!    to the worker, and leaves the loop.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use log::Level;

use super::PerRemote;
use super::spares::SpareJob;
use crate::engine::base::atomic::Ordering::Relaxed;
use crate::engine::sys::{self, SignalStack};
use crate::engine::worker::{Remote, Seat, Shared, Worker, current};

/// How often the watchdog samples the turns, and how long it must have seen one last to call a spare. So a
/// turn is cut short after 8 to 12 ms.
const PERIOD: Duration = Duration::from_millis(4);
const LONGEST_TURN: Duration = Duration::from_millis(8);
/// Long turns come in bursts, whose stalls would add up. So for a few turns after a hand-off, the period
/// and the longest turn are both `FIRST_BURST_LIMIT`. Each further task that stays away halves that limit,
/// until it is `LEAST_BURST_LIMIT`.
const FIRST_BURST_LIMIT: Duration = Duration::from_millis(1);
const LEAST_BURST_LIMIT: Duration = Duration::from_micros(50);
const TURNS_OF_A_BURST: u64 = 16;
/// With this many more tasks away than when a burst began, its limit stays where it is.
const CROWD: u64 = 8;
/// Turns that block for less than this on average are not worth a hand-off.
const SHORTEST_BLOCK: Duration = Duration::from_micros(400);

/// The watchdog's part.
pub(crate) struct HandOff {
    runtime: Arc<Shared>,
    workers: Vec<(WorkerRef, Option<Burst>, Dawdling)>,
    /// How often the system has refused a thread.
    refusals: u64,
}

/// A worker's last hand-off.
#[derive(Clone, Copy)]
struct Burst {
    turn: u64,
    at: Instant,
    /// How many of the worker's tasks were away before it.
    away: u64,
    /// How many were before the burst's first hand-off.
    away_at_first: u64,
    longest_turn: Duration,
}

/// Finds a worker whose thread sleeps through turns that are each too short for a hand-off, as in reads of a
/// slow disk. Those would otherwise wait one after another.
#[derive(Default)]
struct Dawdling {
    /// The last sample, if it found the worker in a turn.
    last: Option<Sample>,
    /// How many periods in a row had few turns, and little computing.
    periods: u32,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    turn: u64,
    /// The worker's thread and its CPU time, which is read only after a period with few turns.
    computed: Option<(u32, Duration)>,
}

impl Dawdling {
    /// Takes a sample, and gives the average turn if the worker dawdles.
    fn sample(&mut self, worker: &Remote) -> Option<Duration> {
        let Some(turn) = worker.virtual_threads.gate.turn() else {
            *self = Self::default();
            return None;
        };
        let mut now = Sample { at: Instant::now(), turn, computed: None };
        let Some(last) = self.last.take_if(|last| now.at >= last.at + PERIOD) else {
            self.last.get_or_insert(now);
            return None;
        };
        let time = now.at - last.at;
        let average = time.checked_div((turn - last.turn) as u32).unwrap_or(time);
        if average >= SHORTEST_BLOCK {
            let thread = worker.thread.get() as u32;
            now.computed = sys::cpu_time(thread).map(|cpu| (thread, cpu));
        }
        let has_slept = last.computed.zip(now.computed).is_some_and(|(before, after)| {
            before.0 == after.0 && after.1.saturating_sub(before.1) < time / 8
        });
        (self.last, self.periods) = (Some(now), if has_slept { self.periods + 1 } else { 0 });
        (self.periods >= 2).then_some(average)
    }
}

impl HandOff {
    /// Gives `None` if the runtime never hands a worker off.
    pub(crate) fn new(runtime: &Arc<Shared>, workers: &[Seat]) -> Option<Self> {
        let threads = runtime.virtual_threads.as_ref().filter(|it| !it.in_order)?;
        let watch =
            |seat: &Seat| (WorkerRef(Arc::downgrade(&seat.worker)), None, Dawdling::default());
        matches!(threads.locals, super::Locals::TlsBlocks(_)).then(|| Self {
            runtime: runtime.clone(),
            workers: workers.iter().map(watch).collect(),
            refusals: 0,
        })
    }

    /// How soon the workers should be checked again.
    pub(crate) fn period(&self) -> Duration {
        let bursts = self.workers.iter().filter_map(|(_, burst, _)| *burst);
        bursts.map(|burst| burst.longest_turn).min().unwrap_or(PERIOD)
    }

    /// Calls a spare if `worker`, whose present `turn` has lasted for `held`, needs one.
    pub(crate) fn check(&mut self, worker: &Remote, turn: u64, held: Duration) {
        let (worker_ref, burst, dawdling) = &mut self.workers[worker.index];
        let PerRemote { gate, blocking_turn, called_turn, .. } = &worker.virtual_threads;
        burst.take_if(|last| {
            turn > last.turn + TURNS_OF_A_BURST || last.at.elapsed() > LONGEST_TURN
        });
        let average_turn = dawdling.sample(worker);
        let is_stuck = average_turn.is_some()
            || held >= burst.map_or(LONGEST_TURN, |burst| burst.longest_turn);
        let is_blocking = blocking_turn.load(Relaxed) == turn;
        if !(is_stuck || is_blocking) || gate.turn() != Some(turn) {
            return;
        }
        let is_spare_on_its_way = called_turn.swap(turn, Relaxed) == turn;
        if is_spare_on_its_way {
            return;
        }
        let away = worker.counts.away.get();
        let is_one_of_many = burst.is_some_and(|it| away >= it.away_at_first + CROWD);
        let job = SpareJob::TakeOver { worker: worker_ref.clone(), turn, is_one_of_many };
        if let Err((_, error)) = super::of(&self.runtime).spares.submit(job) {
            called_turn.store(0, Relaxed);
            return self.warn(&error);
        }
        if is_stuck {
            let longest_turn = match *burst {
                Some(last) if away > last.away => LEAST_BURST_LIMIT.max(last.longest_turn / 2),
                Some(last) if is_one_of_many => last.longest_turn,
                _ => average_turn.map_or(FIRST_BURST_LIMIT, |it| FIRST_BURST_LIMIT.min(it / 4)),
            };
            let away_at_first = burst.map_or(away, |last| last.away_at_first);
            *burst = Some(Burst { turn, at: Instant::now(), away, away_at_first, longest_turn });
        }
    }

    /// It warns ever more rarely.
    fn warn(&mut self, cause: &std::io::Error) {
        self.refusals += 1;
        if self.refusals.is_power_of_two() {
            let line = format_args!(
                "a virtual thread that computes or blocks is holding up its worker, which cannot \
                 leave it behind: {cause}"
            );
            self.runtime.log.log(Level::Warn, line);
            super::of(&self.runtime).call_for_log();
        }
    }
}

/// A reference to a worker for a thread that may take it over.
#[derive(Clone)]
pub(super) struct WorkerRef(Weak<Worker>);

// SAFETY: until it has closed the gate it reads only the worker's `remote`, which never changes. It may
// drop the worker on another thread, but only after every loop has returned, when no task is left.
unsafe impl Send for WorkerRef {}

impl WorkerRef {
    /// Runs the worker's loop on this thread, if `turn` still lasts and its task is not using the worker.
    pub(super) fn take_over(self, turn: u64, is_one_of_many: bool) {
        let Some(worker) = self.0.upgrade() else { return };
        let it = &worker.remote.virtual_threads;
        if !it.gate.close(turn) {
            let _ = it.called_turn.compare_exchange(turn, 0, Relaxed, Relaxed);
            return;
        }
        worker.leave_task_behind(is_one_of_many);
        // Without a signal stack, an overflow still ends the process, and may not name its task.
        current::run(Seat { worker, signal_stack: SignalStack::map().ok() }, None);
    }
}
