//! The right to run a worker's loop, and how it passes from one thread to another.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use super::run::Worker;
use super::shared::{Remote, Shared};
use crate::engine::sys::{Mapping, SignalStack};

/// A worker that no thread is using. It is made before its thread starts, so that a refusal by the system
/// is an error of `run`.
pub(crate) struct Seat {
    pub(super) worker: Arc<Worker>,
    pub(super) signal_stack: Option<Mapping>,
}

// SAFETY: a worker has one seat at a time. A new one has no tasks, and one that was taken over has only
// virtual threads, which are tied to their blocks and not to a thread.
unsafe impl Send for Seat {}

impl Seat {
    #[expect(clippy::arc_with_non_send_sync, reason = "the gate decides which thread uses it")]
    pub(crate) fn new(shared: &Arc<Shared>, index: usize) -> io::Result<Self> {
        let worker = Arc::new(Worker::new(shared, index)?);
        Ok(Self { worker, signal_stack: Some(SignalStack::map()?) })
    }

    /// It is `None` unless the worker's tasks are virtual threads.
    pub(crate) fn standby(&self) -> Option<Standby> {
        self.worker.shared.new_block.is_some().then(|| Standby(self.worker.clone()))
    }
}

/// A way to take a worker over.
#[derive(Clone)]
pub(crate) struct Standby(Arc<Worker>);

// SAFETY: until it has closed the gate it reads only the worker's `remote`, which never changes. It may
// drop the worker on another thread, but only after every loop has returned, when no task is left.
unsafe impl Send for Standby {}
// SAFETY: as above.
unsafe impl Sync for Standby {}

impl Standby {
    pub(super) fn remote(&self) -> &Remote {
        &self.0.remote
    }

    /// Leaves the running task behind, if that turn still lasts and the task is not using the worker.
    pub(super) fn take_over(self, turn: u64) -> Option<Seat> {
        // Without one, an overflow still ends the process, and may not name its task.
        let signal_stack = SignalStack::map().ok();
        self.remote().gate.close(turn).then(|| {
            self.0.leave_task_behind();
            Seat { worker: self.0, signal_stack }
        })
    }
}
