//! A batch's part in a worker's round.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::rc::Rc;
use std::{io, thread};

use log::Level;

use super::calls::Batch;
use crate::engine::sys::Transfer;
use crate::engine::thread_state;
use crate::engine::worker::{Fiber, Request, Shared, Worker, current};

/// The call of a task's coming `Request::Batch`. The call itself is on the task's stack.
#[derive(Default)]
pub(crate) struct Offer(Cell<Option<NonNull<Transfer<'static>>>>);

/// A worker's batch, which takes no calls unless the runtime is set to batch them.
pub(crate) fn start(shared: &Shared) -> Batch<Rc<Fiber>> {
    let batch = Batch::new();
    if let Some(Err(error)) = shared.least_batch.map(|least| batch.start(least)) {
        report_refusal(shared, &error);
    }
    batch
}

/// Has the worker make a socket call along with other tasks'. Gives `None` if the caller must make it.
///
/// It is no wait: the caller's turn and budget go on, and no poll comes in between.
#[inline(always)]
pub(crate) fn join(transfer: Transfer<'_>) -> Option<io::Result<usize>> {
    let is_wanted = |worker: &Worker| worker.batch.is_worth_joining(worker.turns_left.get());
    let offer = |task: &Fiber| task.batch.0.set(Some(NonNull::from(&transfer).cast()));
    // SAFETY: they only read and change fields, and `transfer` outlives the request.
    let is_offered = unsafe {
        current::with_worker(|worker| worker.is_some_and(is_wanted))
            && current::with_fiber(offer).is_some()
    };
    // A panic hook's write must not let other tasks run.
    if is_offered && !thread::panicking() {
        thread_state::suspend(Request::Batch, None, true);
    }
    transfer.result()
}

impl Worker {
    /// For a task that has just asked for `Request::Batch`.
    #[inline]
    pub(crate) fn add_to_batch(&self, task: Rc<Fiber>) {
        let transfer = task.batch.0.take().expect("the request comes with its call");
        // SAFETY: the call is in a frame of the task's, which stays until the task is resumed.
        unsafe { self.batch.hold(task, transfer) };
    }

    /// For the moment between two turns. It may add turns to the round.
    #[inline]
    pub(crate) fn submit_batch_if_due(&self) {
        if !self.batch.is_empty() && self.batch.is_due(self.turns_left.get()) {
            self.submit_batch();
        }
    }

    fn submit_batch(&self) {
        match self.batch.submit(|task| self.go_on(task)) {
            Ok(calls) => self.remote.counts.batched_calls.add(calls as i64),
            Err(error) => report_refusal(&self.shared, &error),
        }
    }

    /// For a worker that must poll in the middle of a round. The batch's tasks make their own calls.
    pub(crate) fn dissolve_batch(&self) {
        self.batch.dissolve(|task| self.go_on(task));
    }

    /// Has a task that was in the batch go on with its turn, ahead of the rest of the round.
    #[inline]
    fn go_on(&self, task: Rc<Fiber>) {
        self.ready.push_front(task);
        self.turns_left.update(|left| left + 1);
    }
}

#[cold]
fn report_refusal(shared: &Shared, error: &io::Error) {
    let line = format_args!("cannot use io_uring, so socket calls are made one by one: {error}");
    shared.log.log(Level::Debug, line);
}
