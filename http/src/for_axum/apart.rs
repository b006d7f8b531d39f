//! A blocking call in a task of its own, as a future.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread;

use tokio::sync::oneshot;
use withy_runtime::JoinHandle;
use withy_runtime::internal::{enter_tokio, spawn_apart};

use crate::Result;

/// It passes on the call's panic. Dropping it cancels the task, and does not wait.
pub(super) struct Apart<T> {
    outcome: oneshot::Receiver<thread::Result<Result<T>>>,
    task: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Apart<T> {
    pub(super) fn start(call: impl FnOnce() -> Result<T> + Send + 'static) -> io::Result<Self> {
        let (sender, outcome) = oneshot::channel();
        let call = AssertUnwindSafe(|| enter_tokio().map_err(Into::into).and_then(|()| call()));
        let task = spawn_apart(move || drop(sender.send(catch_unwind(call))))?;
        Ok(Self { outcome, task })
    }
}

impl<T> Future for Apart<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(context))?;
        self.task = None;
        Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl<T> Drop for Apart<T> {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::cancel);
    }
}
