//! How one response gets from its handler's task to its connection's, which may be on another worker.
//!
//! The handler's side leaves a head, then any streamed bytes, then an end. The connection's side takes
//! them in that order, or abandons the exchange. A side that must wait leaves its waker under the same
//! hold of the lock in which it looked, and the lock is never held across a wait.

use std::io::{self, ErrorKind};
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use withy_runtime::{task, with_timeout};

use crate::body::Upgrade;

/// The most bytes that wait here for the connection.
const CAPACITY: usize = 64 << 10;

/// What follows a response's head.
pub(crate) enum Content {
    Whole(Bytes),
    /// Bytes that come through the exchange, and how many if that is known.
    Streamed(Option<u64>),
    Upgrade(Upgrade),
}

/// How a handler's side has ended.
pub(crate) enum End {
    /// The body is whole, and these trailers follow it.
    Complete(Option<HeaderMap>),
    /// There is no response, or no more of it.
    Broken,
}

/// What comes next in a streamed body.
pub(crate) enum Part {
    Data(Bytes),
    End(End),
}

#[derive(Default)]
pub(crate) struct Exchange(Mutex<State>);

#[derive(Default)]
struct State {
    head: Option<Response<Content>>,
    data: Vec<u8>,
    end: Option<End>,
    abandoned: bool,
    /// The connection, while it waits for any of the above.
    connection: Option<Waker>,
    /// The handler, while it waits for `data` to be taken.
    handler: Option<Waker>,
}

/// The handler's side.
impl Exchange {
    pub(crate) fn put_head(&self, head: Response<Content>) {
        Self::put(self.lock(), |state| state.head = Some(head));
    }

    /// Waits up to `patience` for room, and gives how many of the bytes fitted.
    pub(crate) fn put_data(&self, bytes: &[u8], patience: Duration) -> io::Result<usize> {
        let state = self.wait_for_fewer_than(CAPACITY, patience)?;
        if state.abandoned {
            return Err(client_has_left());
        }
        let count = bytes.len().min(CAPACITY - state.data.len());
        Self::put(state, |state| state.data.extend_from_slice(&bytes[..count]));
        Ok(count)
    }

    /// Waits up to `patience` until the connection has taken every byte.
    pub(crate) fn flush(&self, patience: Duration) -> io::Result<()> {
        self.wait_for_fewer_than(1, patience).map(drop)
    }

    pub(crate) fn put_end(&self, end: End) {
        Self::put(self.lock(), |state| state.end = Some(end));
    }

    fn put(mut state: MutexGuard<'_, State>, change: impl FnOnce(&mut State)) {
        change(&mut state);
        let waiter = state.connection.take();
        drop(state);
        waiter.into_iter().for_each(Waker::wake);
    }

    fn wait_for_fewer_than(
        &self,
        count: usize,
        time: Duration,
    ) -> io::Result<MutexGuard<'_, State>> {
        let state = self.lock();
        if state.data.len() < count {
            return Ok(state);
        }
        drop(state);
        with_timeout(time, || {
            loop {
                let mut state = self.lock();
                if state.data.len() < count {
                    return io::Result::Ok(());
                } else if state.abandoned {
                    return Err(client_has_left());
                }
                state.handler = Some(task::waker());
                drop(state);
                task::park()?;
            }
        })?;
        // Only this side adds bytes, so there are still fewer.
        Ok(self.lock())
    }
}

/// The connection's side.
impl Exchange {
    /// Gives `None` if the handler has ended with no response.
    pub(crate) fn poll_head(&self, context: &Context<'_>) -> Poll<Option<Response<Content>>> {
        let mut state = self.lock();
        if state.head.is_some() || state.end.is_some() {
            return Poll::Ready(state.head.take());
        }
        state.connection = Some(context.waker().clone());
        Poll::Pending
    }

    pub(crate) fn poll_part(&self, context: &Context<'_>) -> Poll<Part> {
        let mut state = self.lock();
        if !state.data.is_empty() {
            let (data, waiter) = (mem::take(&mut state.data), state.handler.take());
            drop(state);
            waiter.into_iter().for_each(Waker::wake);
            return Poll::Ready(Part::Data(data.into()));
        }
        if let Some(end) = state.end.take() {
            return Poll::Ready(Part::End(end));
        }
        state.connection = Some(context.waker().clone());
        Poll::Pending
    }

    /// Says that nothing more will be taken.
    pub(crate) fn abandon(&self) {
        let mut state = self.lock();
        state.abandoned = true;
        let waiter = state.handler.take();
        drop(state);
        waiter.into_iter().for_each(Waker::wake);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn client_has_left() -> io::Error {
    io::Error::new(ErrorKind::BrokenPipe, "the client no longer takes this response")
}
