//! A runtime's counts.

use crate::pool::Pool;
use crate::scheduler::{Member, Worker, with_worker};
use crate::stack;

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
    /// The threads of the blocking pool.
    pub pool_threads: usize,
    /// Jobs that wait for one of those.
    pub pool_queue: usize,
    /// The address space of the stacks that tasks run on. Only the pages that they touch take memory.
    pub stack_bytes: usize,
    /// The address space that the whole process has mapped for stacks, in use or not.
    pub mapped_stack_bytes: usize,
}

impl Metrics {
    pub(crate) fn collect(pool: &Pool) -> Self {
        with_worker(|worker| worker.map(Worker::publish));
        let members = &pool.team().members;
        let sum =
            |count: fn(&Member) -> u64| members.iter().map(|member| count(member)).sum::<u64>();
        let (pool_threads, pool_queue) = pool.size();
        Self {
            workers: members.len(),
            tasks_alive: sum(|member| member.alive.get() + member.placed.len() as u64) as usize,
            tasks_ready: sum(|member| member.ready.get()) as usize,
            recv_wait: sum(|member| member.recv_wait.get()) as usize,
            send_wait: sum(|member| member.send_wait.get()) as usize,
            timers: sum(|member| member.timers.get()) as usize,
            switches: sum(|member| member.switches.get()),
            polls: sum(|member| member.polls.get()),
            steals: sum(|member| member.steals.get()),
            pool_threads,
            pool_queue,
            stack_bytes: sum(|member| member.stack_bytes.get()) as usize,
            mapped_stack_bytes: stack::mapped_bytes(),
        }
    }
}
