//! The right to run a worker's loop, which one thread has at a time.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use super::run::Worker;
use super::shared::Shared;
use crate::engine::sys::{Mapping, SignalStack};

/// A worker that no thread is using. It is made before its thread starts, so that a refusal by the system
/// is an error of `run`.
pub(crate) struct Seat {
    pub(crate) worker: Arc<Worker>,
    pub(crate) signal_stack: Option<Mapping>,
}

// SAFETY: a worker has one seat at a time. A new worker has no tasks, and one that `hand_off` passes on
// has no task that is tied to the thread which it leaves.
unsafe impl Send for Seat {}

impl Seat {
    #[expect(clippy::arc_with_non_send_sync, reason = "the seat decides which thread uses it")]
    pub(crate) fn new(shared: &Arc<Shared>, index: usize) -> io::Result<Self> {
        let worker = Arc::new(Worker::new(shared, index)?);
        Ok(Self { worker, signal_stack: Some(SignalStack::map()?) })
    }
}
