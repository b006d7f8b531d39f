//! Which worker a new task starts on.
//!
//! A task is *placed* on the worker that has the fewest, or on its parent's if `quick_joins` says so. If
//! it has not started there after `STEAL_AFTER`, another worker steals it. Stealing at once would undo
//! the placing.
//!
//! Busy workers try to steal between rounds. Of the idle ones, a single *sentry* sleeps with a timer for
//! the oldest placed task. So there must be a sentry whenever a placed task waits and a worker is idle.
//! Three steps could break that, and each makes its change, passes a fence, and then checks:
//!
//! | Step | Check |
//! |---|---|
//! | A worker becomes idle. | If a task waits and there is no sentry, it becomes the sentry. |
//! | A task is placed. | If there is no sentry, the placer notifies an idle worker, which starts over. |
//! | An idle worker gets busy. | The same, if a task waits. |

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fiber::Unstarted;
use super::run::Worker;
use super::shared::{Remote, Shared};
use super::shutdown::Hold;
use crate::engine::base::atomic::Ordering::{Relaxed, SeqCst};
use crate::engine::base::atomic::fence;
use crate::engine::base::earlier;

const STEAL_AFTER: Duration = Duration::from_millis(2);

/// Places a task that no worker has spawned.
pub(crate) fn place(shared: &Shared, task: Unstarted) {
    place_on(shared, least_loaded(shared, 0), task, Instant::now());
}

/// Places a task on the worker with this index, from where it may be stolen like any other.
pub(crate) fn place_at(shared: &Shared, index: usize, task: Unstarted) {
    place_on(shared, &shared.workers[index], task, Instant::now());
}

/// In a tie, that is `preferred`.
fn least_loaded(shared: &Shared, preferred: usize) -> &Remote {
    let load = |worker: &&Arc<Remote>| {
        let was_robbed = worker.robbed_at.load(Relaxed) == worker.counts.switches.get() + 1;
        let is_stuck = was_robbed && !worker.mailbox.is_asleep();
        let tasks = worker.counts.alive.get() + worker.placed.len() as u64;
        (worker.placed.is_closed(), is_stuck, tasks, worker.index != preferred)
    };
    shared.workers.iter().min_by_key(load).expect("a runtime has a worker")
}

fn place_on(shared: &Shared, worker: &Remote, task: Unstarted, now: Instant) {
    if let Err(task) = worker.placed.push(task, now) {
        return place(shared, task);
    }
    // A worker that was asleep makes the check itself, as it gets busy.
    if !worker.mailbox.notify() {
        fence(SeqCst);
        ask_for_sentry(shared);
    }
}

fn ask_for_sentry(shared: &Shared) {
    if !shared.has_sentry.load(Relaxed)
        && let Some(idle) = shared.workers.iter().find(|worker| worker.is_idle.load(Relaxed))
    {
        idle.mailbox.notify();
    }
}

impl Worker {
    /// Queues a new task that must start on this worker.
    #[inline(always)]
    pub(crate) fn spawn_here(&self, task: Unstarted) {
        self.remote.counts.alive.add(1);
        self.ready.push_local(task);
    }

    /// Queues a task that one of this worker's has spawned. `task` makes it, in its place in the queue.
    #[inline(always)]
    pub(super) fn spawn(&self, task: impl FnOnce() -> Unstarted, is_local: bool) {
        if is_local || self.shared.workers.len() == 1 {
            self.spawn_here(task());
        } else {
            self.place(task());
        }
    }

    fn place(&self, mut task: Unstarted) {
        let Self { shared, remote: home, .. } = self;
        if task.hold == Hold::ByWorker {
            shared.shutdown.hold_early(1);
            task.hold = Hold::Early;
        }
        let (header, now) = (task.task.header(), Instant::now());
        let stays = self.quick_joins.note_spawn(header.id, header.spawned_at, now);
        let worker = if stays { home } else { least_loaded(shared, home.index) };
        if worker.index != home.index {
            return place_on(shared, worker, task, now);
        }
        assert!(home.placed.push(task, now).is_ok(), "a worker that has a task takes more");
        // The task takes its place in the deque now, to keep its order with `spawn_local`.
        self.ready.push_placed(&home.placed);
        fence(SeqCst);
        ask_for_sentry(shared);
    }

    /// The task with this number from those placed here, unless another worker has stolen it.
    pub(super) fn take_placed(&self, number: u64) -> Option<Unstarted> {
        let task = self.remote.placed.pop_if(|first, _| first == number)?;
        self.remote.counts.alive.add(1);
        Some(task)
    }

    /// Takes one overdue task from another worker. Failing that, says when one will be overdue.
    pub(super) fn steal(&self) -> Option<Instant> {
        if self.remote.placed.len() > 0 {
            return None;
        }
        let mut next = None;
        for victim in self.shared.workers.iter().filter(|worker| worker.placed.len() > 0) {
            let stolen = victim.placed.pop_if(|_, placed_at| {
                next = earlier(next, Some(placed_at + STEAL_AFTER));
                placed_at.elapsed() >= STEAL_AFTER
            });
            if let Some(task) = stolen {
                victim.robbed_at.store(victim.counts.switches.get() + 1, Relaxed);
                self.remote.counts.steals.add(1);
                self.remote.counts.alive.add(1);
                self.ready.push_stolen(task);
                return None;
            }
        }
        next
    }

    /// For a worker that ends, and may have been asked to be the sentry.
    pub(crate) fn pass_on_sentry_duty(&self) {
        fence(SeqCst);
        ask_for_sentry(&self.shared);
    }

    /// If this worker is now the sentry, gives the time at which it must wake to steal.
    #[inline(always)]
    pub(super) fn become_idle(&self) -> Option<Instant> {
        if self.shared.workers.len() == 1 {
            return None;
        }
        self.remote.is_idle.store(true, Relaxed);
        fence(SeqCst);
        self.steal().filter(|_| !self.shared.has_sentry.swap(true, SeqCst))
    }

    #[inline(always)]
    pub(super) fn become_busy(&self, was_sentry: bool) {
        let Self { shared, remote, ready, .. } = self;
        if shared.workers.len() == 1 {
            return;
        }
        remote.is_idle.store(false, Relaxed);
        if was_sentry {
            shared.has_sentry.store(false, SeqCst);
        }
        fence(SeqCst);
        let starts_now =
            |it: &Remote| usize::from(it.index == remote.index && ready.starts_with_placed());
        if !ready.is_empty() && shared.workers.iter().any(|it| it.placed.len() > starts_now(it)) {
            ask_for_sentry(shared);
        }
    }
}
