//! A worker's list of its tasks and their backtraces, for a dump.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::run::Worker;
use crate::engine::base::{LeanArc, Mutex};
use crate::engine::task::{Activity, Header};

/// One task in a census, with its backtrace.
pub(crate) type Sighting = (LeanArc<Header>, Activity, Vec<usize>);

pub(crate) struct Census {
    /// Called on the stack of each suspended task, to take its backtrace.
    trace: Mutex<Box<dyn FnMut() -> Vec<usize> + Send>>,
    /// How many tasks are done, which shows that the worker is not stuck.
    pub(crate) progress: AtomicU64,
    pub(crate) answer: Mutex<Option<Vec<Sighting>>>,
}

impl Census {
    pub(crate) fn new(trace: impl FnMut() -> Vec<usize> + Send + 'static) -> Self {
        Self {
            trace: Mutex::new(Box::new(trace)),
            progress: AtomicU64::new(0),
            answer: Mutex::new(None),
        }
    }
}

impl Worker {
    /// It is never inlined, so that the frames which lead from it to a task are the same on every worker.
    #[inline(never)]
    pub(super) fn take_census(&self, census: &Census) {
        let (mut all, mut trace) = (Vec::new(), census.trace.lock());
        let clock = self.shared.clock.tick();
        let trace = &mut *trace;
        let own_frames = trace();
        for task in self.tasks.all() {
            let mut frames = Vec::new();
            task.visit(&mut || frames = trace());
            // A walk goes on from the base of the task's stack into the worker's.
            let shared =
                frames.iter().rev().zip(own_frames.iter().rev()).take_while(|(a, b)| a == b);
            frames.truncate(frames.len() - shared.count());
            all.push((task.header().clone(), task.status.activity(clock), frames));
            census.progress.fetch_add(1, Relaxed);
        }
        let unstarted = self.ready.local_headers().into_iter();
        all.extend(unstarted.map(|header| (header, Activity::Unstarted, Vec::new())));
        *census.answer.lock() = Some(all);
    }
}
