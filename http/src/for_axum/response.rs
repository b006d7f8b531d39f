//! `Body` as a response of axum's, which layers can poll.
//!
//! A reader or a writer runs in a task of its own, and fills a pipe. So a layer such as compression sees the body as
//! pending whenever that task waits, and passes on what it holds. An upgrade travels as the error of the body's
//! first frame, since nothing else in a body comes through the layers as it is.

use std::any::Any;
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use axum::response::{IntoResponse, Response};
use bytes::{Buf, Bytes};
use http_body::{Frame, SizeHint};
use withy_runtime::{block_on, task, yield_now};

use super::apart::Apart;
use crate::body::{Body, Kind, Upgrade};
use crate::handler::causes;
use crate::{Error, Result};

/// How far a writer may be ahead.
const CAPACITY: usize = 64 << 10;

impl IntoResponse for Body {
    fn into_response(self) -> Response {
        Response::new(axum::body::Body::new(self))
    }
}

/// A reader or a writer starts at the first poll, in a task of its own. Dropping the body cancels that task.
impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        if let Kind::Reader(reader) = &mut self.0
            && let Some(piped) = (&mut **reader as &mut dyn Any).downcast_mut::<Piped>()
        {
            return piped
                .poll_bytes(context)
                .map(|it| it.transpose().map(|it| it.map(Frame::data)));
        }
        match mem::take(&mut *self).0 {
            Kind::Bytes(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes)))),
            Kind::Upgrade(talk) => Poll::Ready(Some(Err(Upgrading(Mutex::new(Some(talk))).into()))),
            streamed => {
                *self = Self::from_reader(Piped::start(Self(streamed)));
                self.poll_frame(context)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.content_length() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        let is_upgrade = matches!(self.0, Kind::Upgrade(_));
        self.content_length()
            .or(is_upgrade.then_some(0))
            .map(SizeHint::with_exact)
            .unwrap_or_default()
    }
}

/// What [`Body::upgrade`] was given, if that is the body inside `body`.
pub(crate) fn take_upgrade(
    body: Pin<&mut impl http_body::Body<Error: Into<Error>>>,
) -> Option<Upgrade> {
    let Poll::Ready(Some(Err(error))) = body.poll_frame(&mut Context::from_waker(Waker::noop()))
    else {
        return None;
    };
    let error: Error = error.into();
    lock(&causes(&*error).find_map(|it| it.downcast_ref::<Upgrading>())?.0).take()
}

struct Upgrading(Mutex<Option<Upgrade>>);

impl fmt::Display for Upgrading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an upgrade needs the status 101, and a server")
    }
}

impl fmt::Debug for Upgrading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Upgrading {}

#[derive(Default)]
struct Pipe {
    bytes: Vec<u8>,
    /// The reading end has been dropped.
    is_closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The reading end.
struct Piped {
    pipe: Arc<Mutex<Pipe>>,
    /// `None` once it has ended. `ending` is then what follows the pipe's last bytes.
    writing: Option<Apart<()>>,
    ending: Result<()>,
    /// Taken from the pipe by a `read` that had no room for it.
    unread: Bytes,
}

impl Piped {
    fn start(body: Body) -> Self {
        let pipe = Arc::<Mutex<Pipe>>::default();
        let mut out = PipeWriter(pipe.clone());
        let (writing, ending) = match Apart::start(move || body.write_to(&mut out)) {
            Ok(writing) => (Some(writing), Ok(())),
            Err(error) => (None, Err(error.into())),
        };
        Self { pipe, writing, ending, unread: Bytes::new() }
    }

    fn poll_bytes(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        loop {
            let waker = context.waker().clone();
            let mut pipe = lock(&self.pipe);
            if !pipe.bytes.is_empty() {
                let (bytes, writer) = (mem::take(&mut pipe.bytes), pipe.writer.take());
                drop(pipe);
                writer.into_iter().for_each(Waker::wake);
                return Poll::Ready(Ok(Some(bytes.into())));
            }
            pipe.reader = Some(waker);
            drop(pipe);
            let Some(writing) = &mut self.writing else {
                let again = self.ending.as_ref().copied().map_err(|it| it.to_string().into());
                return Poll::Ready(mem::replace(&mut self.ending, again).map(|()| None));
            };
            self.ending = ready!(Pin::new(writing).poll(context));
            self.writing = None;
        }
    }
}

/// For a body that is polled, and then given to `write_to`.
impl Read for Piped {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            let bytes = block_on(poll_fn(|context| self.poll_bytes(context)))?;
            self.unread = bytes.map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.unread).reader().read(buf)
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let mut pipe = lock(&self.pipe);
        pipe.is_closed = true;
        let writer = pipe.writer.take();
        drop(pipe);
        writer.into_iter().for_each(Waker::wake);
    }
}

struct PipeWriter(Arc<Mutex<Pipe>>);

impl PipeWriter {
    /// Waits until the pipe holds fewer than `count` bytes.
    fn wait_below(&self, count: usize) -> io::Result<MutexGuard<'_, Pipe>> {
        loop {
            let mut pipe = lock(&self.0);
            if pipe.is_closed {
                return Err(io::Error::new(ErrorKind::BrokenPipe, "nobody takes the response"));
            } else if pipe.bytes.len() < count {
                return Ok(pipe);
            }
            pipe.writer = Some(task::waker());
            drop(pipe);
            task::park()?;
        }
    }
}

impl Write for PipeWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut pipe = self.wait_below(CAPACITY)?;
        let count = bytes.len().min(CAPACITY - pipe.bytes.len());
        pipe.bytes.extend_from_slice(&bytes[..count]);
        let reader = pipe.reader.take();
        drop(pipe);
        reader.into_iter().for_each(Waker::wake);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        drop(self.wait_below(1)?);
        // The connection sends what it has taken in a later turn.
        yield_now();
        Ok(())
    }
}
