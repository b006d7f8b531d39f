//! The connection's side of a response: the body that hyper polls, and the handler's task behind it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::Response;
use http_body::{Frame, SizeHint};
use withy_runtime::task::Task;

use crate::activity::{InFlight, Working};
use crate::exchange::{Content, End, Exchange, Part};

/// A handler at work. hyper drops this when the client has left, which cancels the handler.
pub(crate) struct Producer {
    exchange: Arc<Exchange>,
    task: Task,
    /// All of the response has been taken, so whatever the handler still does is its own business.
    is_done: bool,
}

impl Producer {
    pub(crate) fn new(exchange: Arc<Exchange>, task: Task) -> Self {
        Self { exchange, task, is_done: false }
    }

    pub(crate) fn poll_head(&mut self, context: &Context<'_>) -> Poll<Option<Response<Content>>> {
        let head = ready!(self.exchange.poll_head(context));
        self.is_done = !matches!(head.as_ref().map(Response::body), Some(Content::Streamed(_)));
        Poll::Ready(head)
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        if !self.is_done {
            self.task.cancel();
            self.exchange.abandon();
        }
    }
}

pub(crate) struct Outgoing {
    source: Source,
    in_flight: InFlight,
}

enum Source {
    /// Empty once it has been taken.
    Whole(Bytes),
    Streamed {
        producer: Producer,
        left: Option<u64>,
        working: Option<Working>,
    },
    /// The handler has failed. hyper has been made to wait once, so that it sends what it holds.
    Broken,
}

impl Outgoing {
    pub(crate) fn whole(bytes: Bytes, in_flight: InFlight) -> Self {
        Self { source: Source::Whole(bytes), in_flight }
    }

    pub(crate) fn streamed(mut producer: Producer, left: Option<u64>, in_flight: InFlight) -> Self {
        producer.is_done = left == Some(0);
        Self { source: Source::Streamed { producer, left, working: None }, in_flight }
    }
}

impl http_body::Body for Outgoing {
    type Data = Chunk;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Chunk>>>> {
        let Self { source, in_flight } = self.get_mut();
        let activity = in_flight.activity();
        let data = |bytes| Ok(Frame::data(Chunk { bytes, in_flight: InFlight::new(activity) }));
        let (producer, left, working) = match source {
            Source::Whole(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Source::Whole(bytes) => return Poll::Ready(Some(data(std::mem::take(bytes)))),
            Source::Broken => {
                return Poll::Ready(Some(Err(io::Error::other("the handler failed"))));
            }
            Source::Streamed { producer, left, working } => (producer, left, working),
        };
        let part = producer.exchange.poll_part(context);
        *working =
            part.is_pending().then(|| working.take().unwrap_or_else(|| Working::new(activity)));
        match ready!(part) {
            Part::Data(bytes) => {
                // On HTTP/1, hyper drops the body at its last byte, and does not wait for the end.
                *left = left.map(|left| left - bytes.len() as u64);
                producer.is_done = *left == Some(0);
                Poll::Ready(Some(data(bytes)))
            }
            Part::End(End::Complete(trailers)) => {
                producer.is_done = true;
                *source = Source::Whole(Bytes::new());
                Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
            }
            Part::End(End::Broken) => {
                *source = Source::Broken;
                context.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.source, Source::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Streamed { left: Some(left), .. } => SizeHint::with_exact(*left),
            _ => SizeHint::new(),
        }
    }
}

/// Bytes in hyper's hands. They keep their request in flight, and report each step of their way out.
pub(crate) struct Chunk {
    bytes: Bytes,
    in_flight: InFlight,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.in_flight.activity().note_progress();
    }
}
