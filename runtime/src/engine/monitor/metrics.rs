//! A runtime's counts.

use std::time::Duration;

use crate::engine::base::Count;
use crate::engine::stack;
use crate::engine::worker::{Counts, Remote, Shared, current};

/// What a runtime holds and has done, summed over its workers. See [`Handle::metrics`](crate::Handle::metrics).
///
/// The workers do not stop for it, so those other than the caller's may be a few rounds behind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// The number of workers.
    pub workers: usize,
    /// Tasks that have been spawned and have not ended, the root among them.
    pub tasks_alive: usize,
    /// Tasks in the ready deques.
    pub tasks_ready: usize,
    /// Tasks that wait to receive from a descriptor.
    pub recv_wait: usize,
    /// Tasks that wait to send to a descriptor.
    pub send_wait: usize,
    /// Timer entries. A task has one at most, which may outlast its wait.
    pub timers: usize,
    /// How often a task has been resumed.
    pub switches: u64,
    /// How often a worker has asked its poller for events.
    pub polls: u64,
    /// How many tasks have been stolen before they started.
    pub steals: u64,
    /// How often a started virtual thread has moved to another worker.
    pub moves: u64,
    /// How often a worker has left a virtual thread behind, and gone on with another kernel thread.
    pub hand_offs: u64,
    /// The virtual threads that are running now on a kernel thread other than their worker's.
    pub tasks_left_behind: usize,
    /// How many socket calls have gone through io_uring. See [`Runtime::batch_io`](crate::Runtime::batch_io).
    pub batched_calls: u64,
    /// The threads of the blocking pool.
    pub pool_threads: usize,
    /// Jobs that wait for one of those.
    pub pool_queue: usize,
    /// The address space of the stacks that tasks run on. Only the pages that they touch take memory.
    pub stack_bytes: usize,
    /// The address space that the whole process has mapped for stacks, in use or not.
    pub mapped_stack_bytes: usize,
    /// How busy each worker is, by its number.
    pub by_worker: Vec<WorkerMetrics>,
}

/// How busy one worker is, and how long that makes its tasks wait.
///
/// All is in real time, even on a virtual clock, and by a clock that ticks every few milliseconds: shorter
/// turns and delays read as zero. *Recent* is the last 9 to 17 seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerMetrics {
    /// How long it has had tasks to run, since the runtime began. Divide its growth by the time between
    /// two readings to get the worker's load.
    ///
    /// On Linux it includes the CPU time of its virtual threads' long turns on other kernel threads, so it can
    /// grow faster than the clock.
    pub busy: Duration,
    /// The longest that one task has recently held it.
    ///
    /// Turns are sampled and not timed, so this may be too short by 10 ms, or by 100 ms on a worker that
    /// is mostly idle or has had no other long turn recently. Without
    /// [`Runtime::stall_warning`](crate::Runtime::stall_warning), a long turn may be averaged with the others
    /// in its round. Either way it shows in `longest_delay`.
    pub longest_turn: Duration,
    /// How long a task that became ready at a random recent moment had to wait for its turn, on average.
    ///
    /// It is estimated from the times between the worker's polls of its sockets and timers.
    pub mean_delay: Duration,
    /// The longest that it has recently gone without such a poll, while it had tasks to run.
    pub longest_delay: Duration,
}

impl WorkerMetrics {
    fn of(Remote { load, .. }: &Remote) -> Self {
        Self {
            busy: load.busy(),
            longest_turn: load.longest_turn(),
            mean_delay: load.mean_delay(),
            longest_delay: load.longest_delay(),
        }
    }
}

impl Metrics {
    pub(crate) fn collect(runtime: &Shared) -> Self {
        current::publish_counts();
        let workers = &runtime.workers;
        let sum = |count: fn(&Counts) -> &Count| {
            workers.iter().map(|it| count(&it.counts).get()).sum::<u64>()
        };
        let (pool_threads, pool_queue) = runtime.pool.size();
        Self {
            workers: workers.len(),
            tasks_alive: workers
                .iter()
                .map(|it| it.counts.alive.get() as usize + it.placed.len())
                .sum(),
            tasks_ready: sum(|it| &it.ready) as usize,
            recv_wait: sum(|it| &it.recv_wait) as usize,
            send_wait: sum(|it| &it.send_wait) as usize,
            timers: sum(|it| &it.timers) as usize,
            switches: sum(|it| &it.switches),
            polls: sum(|it| &it.polls),
            steals: sum(|it| &it.steals),
            moves: workers.iter().map(|it| it.virtual_threads.moves.get()).sum(),
            hand_offs: workers.iter().map(|it| it.virtual_threads.hand_offs.get()).sum(),
            tasks_left_behind: sum(|it| &it.away) as usize,
            batched_calls: sum(|it| &it.batched_calls),
            pool_threads,
            pool_queue,
            stack_bytes: sum(|it| &it.stack_bytes) as usize,
            mapped_stack_bytes: stack::mapped_bytes(),
            by_worker: workers.iter().map(|worker| WorkerMetrics::of(worker)).collect(),
        }
    }
}
