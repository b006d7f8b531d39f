//! Giving a worker to a spare thread when a virtual thread holds it for too long.
//!
//! Nothing can stop a task that is inside libc or the kernel. So the task keeps the kernel thread, and the
//! worker moves:
//!
//! 1. The watchdog sees that a turn has lasted too long, or the task says that it is about to block.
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
use crate::engine::sys::SignalStack;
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

/// The watchdog's part.
pub(crate) struct HandOff {
    runtime: Arc<Shared>,
    workers: Vec<(WorkerRef, Option<Burst>)>,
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
    longest_turn: Duration,
}

impl HandOff {
    /// Gives `None` if the runtime never hands a worker off.
    pub(crate) fn new(runtime: &Arc<Shared>, workers: &[Seat]) -> Option<Self> {
        let threads = runtime.virtual_threads.as_ref().filter(|it| !it.in_order)?;
        let watch = |seat: &Seat| (WorkerRef(Arc::downgrade(&seat.worker)), None);
        matches!(threads.locals, super::Locals::TlsBlocks(_)).then(|| Self {
            runtime: runtime.clone(),
            workers: workers.iter().map(watch).collect(),
            refusals: 0,
        })
    }

    /// How soon the workers should be checked again.
    pub(crate) fn period(&self) -> Duration {
        let bursts = self.workers.iter().filter_map(|(_, burst)| *burst);
        bursts.map(|burst| burst.longest_turn).min().unwrap_or(PERIOD)
    }

    /// Calls a spare if `worker`, whose present `turn` has lasted for `held`, needs one.
    pub(crate) fn check(&mut self, worker: &Remote, turn: u64, held: Duration) {
        let (worker_ref, burst) = &mut self.workers[worker.index];
        let PerRemote { gate, blocking_turn, called_turn, .. } = &worker.virtual_threads;
        burst.take_if(|last| {
            turn > last.turn + TURNS_OF_A_BURST || last.at.elapsed() > LONGEST_TURN
        });
        let is_stuck = held >= burst.map_or(LONGEST_TURN, |burst| burst.longest_turn);
        let is_blocking = blocking_turn.load(Relaxed) == turn;
        if !(is_stuck || is_blocking) || gate.turn() != Some(turn) {
            return;
        }
        let is_spare_on_its_way = called_turn.swap(turn, Relaxed) == turn;
        if is_spare_on_its_way {
            return;
        }
        let (away, job) = (worker.counts.away.get(), SpareJob::TakeOver(worker_ref.clone(), turn));
        if let Err((_, error)) = super::of(&self.runtime).spares.submit(job) {
            called_turn.store(0, Relaxed);
            return self.warn(&error);
        }
        if is_stuck {
            let longest_turn = match *burst {
                Some(last) if away > last.away => LEAST_BURST_LIMIT.max(last.longest_turn / 2),
                _ => FIRST_BURST_LIMIT,
            };
            *burst = Some(Burst { turn, at: Instant::now(), away, longest_turn });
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
    pub(super) fn take_over(self, turn: u64) {
        let Some(worker) = self.0.upgrade() else { return };
        let it = &worker.remote.virtual_threads;
        if !it.gate.close(turn) {
            let _ = it.called_turn.compare_exchange(turn, 0, Relaxed, Relaxed);
            return;
        }
        worker.leave_task_behind();
        // Without a signal stack, an overflow still ends the process, and may not name its task.
        current::run(Seat { worker, signal_stack: SignalStack::map().ok() }, None);
    }
}
