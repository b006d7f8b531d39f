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
//! | A task is placed. | If there is no sentry, the placer rings an idle worker, which starts over. |
//! | An idle worker gets busy. | The same, if a task waits. |

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::placed::Unstarted;
use super::quick_joins::QuickJoins;
use super::ready::ReadyDeque;
use super::shared::{Remote, Shared};
use crate::engine::base::atomic::Ordering::{Relaxed, SeqCst};
use crate::engine::base::atomic::fence;
use crate::engine::base::earlier;

const STEAL_AFTER: Duration = Duration::from_millis(2);

/// Places a task that no worker has spawned.
pub(crate) fn place(shared: &Shared, task: Unstarted) {
    place_on(shared, least_loaded(shared, 0), task, Instant::now());
}

/// Places a task that is spawned on `home`, which has the other two parts.
pub(super) fn place_from(
    shared: &Shared,
    (home, ready, quick_joins): (&Remote, &ReadyDeque, &QuickJoins),
    task: Unstarted,
) {
    let (header, now) = (task.task.header(), Instant::now());
    let stays = quick_joins.note_spawn(header.id, header.spawned_at, now);
    let worker = if stays { home } else { least_loaded(shared, home.index) };
    if worker.index != home.index {
        return place_on(shared, worker, task, now);
    }
    home.placed.push(task, now);
    // It takes its place in the deque now, to keep its order with `spawn_local`.
    ready.push_placed(&home.placed);
    fence(SeqCst);
    ask_for_sentry(shared);
}

/// In a tie, that is `preferred`.
fn least_loaded(shared: &Shared, preferred: usize) -> &Remote {
    let load = |worker: &&Arc<Remote>| {
        let was_robbed = worker.robbed_at.load(Relaxed) == worker.counts.switches.get() + 1;
        let is_stuck = was_robbed && !worker.mailbox.is_asleep();
        (
            is_stuck,
            worker.counts.alive.get() + worker.placed.len() as u64,
            worker.index != preferred,
        )
    };
    shared.workers.iter().min_by_key(load).expect("a runtime has a worker")
}

fn place_on(shared: &Shared, worker: &Remote, task: Unstarted, now: Instant) {
    worker.placed.push(task, now);
    // A worker that was asleep makes the check itself, as it gets busy.
    if !worker.mailbox.ring() {
        fence(SeqCst);
        ask_for_sentry(shared);
    }
}

fn ask_for_sentry(shared: &Shared) {
    if !shared.has_sentry.load(Relaxed)
        && let Some(idle) = shared.workers.iter().find(|worker| worker.is_idle.load(Relaxed))
    {
        idle.mailbox.ring();
    }
}

/// Takes one overdue task from another worker. Failing that, says when one will be overdue.
pub(super) fn steal(shared: &Shared, thief: &Remote, ready: &ReadyDeque) -> Option<Instant> {
    if thief.placed.len() > 0 {
        return None;
    }
    let mut next = None;
    for victim in shared.workers.iter().filter(|worker| worker.placed.len() > 0) {
        let stolen = victim.placed.pop_if(|_, placed_at| {
            next = earlier(next, Some(placed_at + STEAL_AFTER));
            placed_at.elapsed() >= STEAL_AFTER
        });
        if let Some(task) = stolen {
            victim.robbed_at.store(victim.counts.switches.get() + 1, Relaxed);
            thief.counts.steals.add(1);
            thief.counts.alive.add(1);
            ready.push_stolen(task);
            return None;
        }
    }
    next
}

/// Makes `worker` idle while `sleep` runs. If it is the sentry, `sleep` is given the time to wake at.
#[inline(always)]
pub(super) fn while_idle(
    shared: &Shared,
    worker: &Remote,
    ready: &ReadyDeque,
    sleep: impl FnOnce(Option<Instant>),
) {
    let has_peers = shared.workers.len() > 1;
    let mut steal_at = None;
    if has_peers {
        worker.is_idle.store(true, Relaxed);
        fence(SeqCst);
        steal_at = steal(shared, worker, ready).filter(|_| !shared.has_sentry.swap(true, SeqCst));
    }
    sleep(steal_at);
    if has_peers {
        worker.is_idle.store(false, Relaxed);
        if steal_at.is_some() {
            shared.has_sentry.store(false, SeqCst);
        }
        fence(SeqCst);
        let starts_now =
            |it: &Remote| usize::from(it.index == worker.index && ready.starts_with_placed());
        if !ready.is_empty() && shared.workers.iter().any(|it| it.placed.len() > starts_now(it)) {
            ask_for_sentry(shared);
        }
    }
}
