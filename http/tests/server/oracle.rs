//! What hyper makes of some bytes, as a second opinion on where requests begin and end.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, Uri, Version};
use http_body::Body;
use hyper::rt::{Read, ReadBufCursor, Write};

/// A request that was read to its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub line: (Method, Uri, Version),
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub trailers: HeaderMap,
}

impl Seen {
    pub async fn read<B: Body<Data = Bytes>>(request: Request<B>) -> Result<Self, B::Error> {
        let (head, body) = request.into_parts();
        let (line, mut body) = ((head.method, head.uri, head.version), pin!(body));
        let mut seen =
            Self { line, headers: head.headers, body: Vec::new(), trailers: HeaderMap::new() };
        while let Some(frame) = poll_fn(|context| body.as_mut().poll_frame(context)).await {
            match frame?.into_data() {
                Ok(data) => seen.body.extend(data),
                Err(other) => seen.trailers = other.into_trailers().unwrap(),
            }
        }
        Ok(seen)
    }
}

/// The requests that hyper finds in `input`. It answers each with a 404, which no method makes a tunnel.
pub fn by_hyper(input: &[u8]) -> Vec<Seen> {
    let all = RefCell::new(Vec::new());
    let service = hyper::service::service_fn(|request| async {
        let seen = Seen::read(request).await?;
        all.borrow_mut().push(seen);
        Ok::<_, hyper::Error>(Response::builder().status(404).body(String::new()).unwrap())
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    let connection = builder.half_close(true).header_read_timeout(None);
    let mut connection = pin!(connection.serve_connection(Memory(input), service));
    // Nothing but hyper itself can make it pending, so it needs no waker.
    let mut poll = || connection.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!((0..1_000_000).any(|_| poll().is_ready()), "hyper does not end");
    all.take()
}

struct Memory<'a>(&'a [u8]);

impl Read for Memory<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let count = buf.remaining().min(self.0.len());
        buf.put_slice(self.0.split_off(..count).unwrap());
        Poll::Ready(Ok(()))
    }
}

impl Write for Memory<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(buf.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
