//! Waiting for a task, and getting its result.

use std::{fmt, thread};

use super::body::Claim;
use super::handle::Task;
use crate::engine::task::{Cause, Waiting};
use crate::engine::wait::{self, Cancelled};
use crate::engine::wake::Latch;
use crate::engine::worker::current;

/// The right to a task's result. Dropping it lets the task run on; a panic in it is then logged.
///
/// It can go to another thread only if the result can:
///
/// ```compile_fail,E0277
/// withy::run(|| {
///     let handle = withy::spawn_local(|| std::rc::Rc::new(1));
///     std::thread::spawn(move || drop(handle));
/// });
/// ```
pub struct JoinHandle<T>(pub(crate) Claim<T>);

impl<T> JoinHandle<T> {
    /// Waits for the task, and gives its result or its panic.
    ///
    /// If the caller is cancelled or times out, this cancels the task for the same reason, and goes on
    /// waiting. To leave the task running instead, use [`wait`](Self::wait).
    #[inline(always)]
    pub fn join(self) -> thread::Result<T> {
        self.0.promise_to_take();
        wait::wait_passing_on(self.finished(), self.waiting(), |reason| {
            self.task().0.cancelled.set(reason)
        });
        current::note_join(&self.task().0);
        self.0.take()
    }

    /// Waits until the task has finished. It fails if the caller is cancelled first.
    pub fn wait(&self) -> Result<(), Cancelled> {
        wait::wait_for_latch(self.finished(), self.waiting())
    }

    /// Cancels the task: see [`Task::cancel`].
    pub fn cancel(&self) {
        self.task().cancel();
    }

    /// Whether [`join`](Self::join) would return without waiting.
    pub fn is_finished(&self) -> bool {
        self.finished().is_set()
    }

    /// The task.
    #[inline]
    pub fn task(&self) -> &Task {
        &self.0.task
    }

    #[inline]
    fn finished(&self) -> &Latch {
        &self.task().0.finished
    }

    #[inline]
    fn waiting(&self) -> Waiting {
        let header = &self.task().0;
        let cause = if header.is_pool_job { Cause::Pool } else { Cause::Task };
        Waiting { cause, subject: header.id.get() }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.task()).finish()
    }
}
