//! The tasks that wait to start on one worker, and that any worker may take.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::fiber::Unstarted;
use crate::engine::base::atomic::Ordering::Relaxed;
use crate::engine::base::atomic::{AtomicBool, AtomicUsize};
use crate::engine::base::{LeanArc, Mutex};
use crate::engine::task::Header;

#[derive(Default)]
pub(crate) struct Placed {
    queue: Mutex<Queue>,
    len: AtomicUsize,
    /// The worker has ended before its runtime. This changes only under the lock.
    is_closed: AtomicBool,
}

#[derive(Default)]
struct Queue {
    /// With the time at which each was placed.
    tasks: VecDeque<(Unstarted, Instant)>,
    /// The number of the first. Tasks are numbered as they come.
    first: u64,
}

impl Placed {
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// Gives the task back if the worker has ended.
    pub(super) fn push(&self, task: Unstarted, now: Instant) -> Result<(), Unstarted> {
        let mut queue = self.queue.lock();
        if self.is_closed() {
            return Err(task);
        }
        queue.tasks.push_back((task, now));
        self.len.store(queue.tasks.len(), Relaxed);
        Ok(())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Refuses tasks from now on, if there is none and `agrees` says yes. Says whether it does.
    pub(crate) fn close_if_empty(&self, agrees: impl FnOnce() -> bool) -> bool {
        let queue = self.queue.lock();
        self.is_closed.store(queue.tasks.is_empty() && agrees(), Relaxed);
        self.is_closed()
    }

    /// Takes the first task if `wanted` says so, given its number and when it was placed.
    pub(super) fn pop_if(&self, wanted: impl FnOnce(u64, Instant) -> bool) -> Option<Unstarted> {
        let mut queue = self.queue.lock();
        let number = queue.first;
        let (task, _) = queue.tasks.pop_front_if(|(_, placed_at)| wanted(number, *placed_at))?;
        queue.first += 1;
        self.len.store(queue.tasks.len(), Relaxed);
        Some(task)
    }

    pub(super) fn numbers(&self) -> Range<u64> {
        let queue = self.queue.lock();
        queue.first..queue.first + queue.tasks.len() as u64
    }

    pub(super) fn shrink(&self) {
        self.queue.lock().tasks.shrink_to_fit();
    }

    pub(crate) fn headers(&self) -> Vec<LeanArc<Header>> {
        self.queue.lock().tasks.iter().map(|(new, _)| new.task.header().clone()).collect()
    }
}
