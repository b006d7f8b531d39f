//! A worker's round: how many turns are left in it, and the batch of socket calls that can add to them.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use log::Level;

use super::fiber::Fiber;
use super::ready::ReadyDeque;
use super::shared::{Remote, Shared};
use crate::engine::batch::Batch;

pub(super) struct Round {
    turns_left: Cell<usize>,
    batch: Batch<Rc<Fiber>>,
}

impl Round {
    pub(super) fn new(shared: &Shared) -> Self {
        let batch = Batch::new();
        if let Some(Err(error)) = shared.least_batch.map(|least| batch.start(least)) {
            report_refusal(shared, &error);
        }
        Self { turns_left: Cell::new(0), batch }
    }

    /// Gives a turn to each task that is ready now, and says how many that is.
    #[inline]
    pub(super) fn begin(&self, ready: &ReadyDeque) -> usize {
        self.turns_left.set(ready.len());
        ready.len()
    }

    /// Takes a turn for the first task in `ready`, unless the round is over.
    #[inline]
    pub(super) fn take_turn(&self, ready: &ReadyDeque, remote: &Remote, shared: &Shared) -> bool {
        if !self.batch.is_empty() && self.batch.is_due(self.turns_left.get()) {
            self.submit(ready, remote, shared);
        }
        self.turns_left.get().checked_sub(1).map(|left| self.turns_left.set(left)).is_some()
    }

    /// Gives turns to `tasks` more, which have gone to the front of the ready deque.
    #[inline]
    pub(super) fn extend(&self, tasks: usize) {
        self.turns_left.update(|left| left + tasks);
    }

    /// Whether the running task should hand its socket call over.
    #[inline]
    pub(super) fn wants_transfer(&self) -> bool {
        self.batch.is_worth_joining(self.turns_left.get())
    }

    /// For a task that has just asked for `Request::Transfer`.
    #[inline]
    #[allow(unsafe_code)]
    pub(super) fn hold(&self, task: Rc<Fiber>) {
        let transfer = task.transfer.take().expect("the request comes with its transfer");
        // SAFETY: the transfer is in a frame of the task's, which stays until the task is resumed.
        unsafe { self.batch.hold(task, transfer) };
    }

    /// For a worker that must poll in the middle of a round. The batch's tasks make their own calls.
    pub(super) fn dissolve_batch(&self, ready: &ReadyDeque) {
        self.batch.dissolve(|task| self.go_on(task, ready));
    }

    fn submit(&self, ready: &ReadyDeque, remote: &Remote, shared: &Shared) {
        match self.batch.submit(|task| self.go_on(task, ready)) {
            Ok(calls) => remote.counts.batched_calls.add(calls as i64),
            Err(error) => report_refusal(shared, &error),
        }
    }

    /// Has a task that was held go on with its turn, ahead of the rest of the round.
    #[inline]
    fn go_on(&self, task: Rc<Fiber>, ready: &ReadyDeque) {
        ready.push_front(task);
        self.extend(1);
    }
}

#[cold]
fn report_refusal(shared: &Shared, error: &io::Error) {
    let line = format_args!("cannot use io_uring, so socket calls are made one by one: {error}");
    shared.log.log(Level::Debug, line);
}
