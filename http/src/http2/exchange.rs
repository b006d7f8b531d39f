//! One request and its response, as its handler sees them: what HTTP/2 does in its own way is undone here.

use std::io::{self, Write};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, DATE, EXPECT, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body::Frame;

use super::stream::Stream;
use crate::body::Upgrade;
use crate::date;
use crate::incoming::{Broken, Incoming, Source};
use crate::limits::Limits;
use crate::responder::{Outlet, parse_length};

/// Bytes of at least this size are passed on as they are, and not gathered.
const LARGE: usize = 4 << 10;

/// The request for a handler. `has_body` is what `stream` was told.
pub(super) fn request(
    request: Request<RecvStream>,
    has_body: bool,
    stream: &Arc<Stream>,
    limits: &Limits,
) -> Request<Incoming> {
    let (mut head, body) = request.into_parts();
    join_cookies(&mut head.headers);
    let header = |name| head.headers.get(name).map(HeaderValue::as_bytes);
    let expects_continue =
        has_body && header(EXPECT).is_some_and(|it| it.eq_ignore_ascii_case(b"100-continue"));
    let body = match has_body {
        false => Incoming::default(),
        true => {
            let (left, stream) = (header(CONTENT_LENGTH).and_then(parse_length), stream.clone());
            let source = RequestBody { body: Some(body), left, expects_continue, stream };
            Incoming::new(Box::new(source), limits)
        }
    };
    Request::from_parts(head, body)
}

/// Browsers send each cookie as a field of its own: RFC 9113, section 8.2.3.
fn join_cookies(headers: &mut HeaderMap) {
    if headers.len() > headers.keys_len() && headers.get_all(COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]));
        headers.insert(COOKIE, joined.expect("each part is valid"));
    }
}

struct RequestBody {
    /// Only the drop takes it.
    body: Option<RecvStream>,
    /// By `Content-Length`, which `h2` holds the client to.
    left: Option<u64>,
    expects_continue: bool,
    stream: Arc<Stream>,
}

impl Source for RequestBody {
    fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Broken>> {
        if std::mem::take(&mut self.expects_continue) {
            self.stream.send_continue();
        }
        let body = self.body.as_mut().ok_or(Broken)?;
        let Some(data) = ready!(body.poll_data(context)).transpose().map_err(|_| Broken)? else {
            let trailers = ready!(body.poll_trailers(context)).map_err(|_| Broken)?;
            return Poll::Ready(Ok(trailers.map(Frame::trailers)));
        };
        body.flow_control().release_capacity(data.len()).map_err(|_| Broken)?;
        self.left = self.left.map(|left| left.saturating_sub(data.len() as u64));
        Poll::Ready(Ok(Some(Frame::data(data))))
    }

    fn remaining(&self) -> Option<u64> {
        self.left
    }

    /// Only a poll tells the end of a stream from its reset.
    fn has_ended(&self) -> bool {
        false
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        self.body.take().into_iter().for_each(|body| self.stream.return_body(body));
    }
}

/// The handler counts as running until this is dropped.
pub(super) struct Reply(pub(super) Arc<Stream>);

impl Outlet for Reply {
    fn send(&mut self, head: Parts, length: Option<u64>, body: Bytes) -> io::Result<()> {
        self.0.begin(adapt(head, length), Some(body))
    }

    fn upgrade(&mut self, _: Parts, _: Upgrade) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn begin(&mut self, head: Parts, length: Option<u64>) -> io::Result<()> {
        self.0.begin(adapt(head, length), None)
    }

    fn finish(&mut self, mut trailers: Option<HeaderMap>) -> io::Result<()> {
        trailers.iter_mut().for_each(remove_http1_fields);
        self.0.finish(trailers)
    }

    fn write_bytes(&mut self, bytes: Bytes) -> io::Result<()> {
        if bytes.len() < LARGE { self.write_all(&bytes) } else { self.0.write_bytes(bytes) }
    }

    fn has_failed(&self) -> bool {
        self.0.has_failed()
    }
}

impl Write for Reply {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.0.note_handled();
    }
}

fn adapt(mut head: Parts, length: Option<u64>) -> Response<()> {
    remove_http1_fields(&mut head.headers);
    if let Some(length) = length {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
    head.headers
        .entry(DATE)
        .or_insert_with(|| HeaderValue::from_bytes(&date::now()).expect("a date is plain text"));
    Response::from_parts(head, ())
}

/// Removes the fields that frame a body or concern one connection: RFC 9113, section 8.2.2.
fn remove_http1_fields(headers: &mut HeaderMap) {
    let is_http1 = |name: &&HeaderName| {
        [CONNECTION, CONTENT_LENGTH, TE, TRANSFER_ENCODING, UPGRADE].contains(name)
            || matches!(name.as_str(), "keep-alive" | "proxy-connection")
    };
    while let Some(name) = headers.keys().find(is_http1).cloned() {
        headers.remove(name);
    }
}
