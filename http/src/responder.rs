//! Checks a handler's response against its request, and sends it on whichever protocol that came.

use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};

use crate::Result;
use crate::body::{Body, Kind, Reader, Upgrade};
use crate::counts::Counts;
use crate::incoming::{Fault, Incoming};

/// One protocol's way out for one response: `send`, or `upgrade`, or else `begin`, the body and `finish`.
/// A response that has not come to one of those ends is broken off.
///
/// The outlet does the framing. It ignores a head's `Content-Length` and `Transfer-Encoding`, and states
/// the `length` that it is given.
pub(crate) trait Outlet: Write {
    fn send(&mut self, head: Parts, length: Option<u64>, body: Bytes) -> io::Result<()>;
    fn upgrade(&mut self, head: Parts, talk: Upgrade) -> io::Result<()>;
    fn begin(&mut self, head: Parts, length: Option<u64>) -> io::Result<()>;
    fn finish(&mut self, trailers: Option<HeaderMap>) -> io::Result<()>;

    /// `write_all`, for an outlet that can keep the bytes and need not copy them.
    fn write_bytes(&mut self, bytes: Bytes) -> io::Result<()> {
        self.write_all(&bytes)
    }

    /// Sends what it can of `reader` without copying, up to `most` bytes, and gives how many.
    fn splice(&mut self, _reader: &mut dyn Reader, _most: u64) -> io::Result<u64> {
        Ok(0)
    }

    /// Keeps back the last byte of a body that has failed although it has reached its length, if that is
    /// still possible and nothing else would show the failure.
    fn withhold(&mut self) {}

    /// Whether the client has left, or has stopped taking the response.
    fn has_failed(&self) -> bool;
}

pub(crate) struct Responder<'a> {
    outlet: &'a mut dyn Outlet,
    method: Method,
    version: Version,
    /// Set if the request's body has failed.
    fault: Option<Arc<OnceLock<Fault>>>,
    /// The head has gone to the outlet.
    has_begun: bool,
    counts: Option<&'a Counts>,
}

impl<'a> Responder<'a> {
    #[inline]
    pub(crate) fn new(
        outlet: &'a mut dyn Outlet,
        to: &Request<Incoming>,
        counts: Option<&'a Counts>,
    ) -> Self {
        let (method, version, fault) = (to.method().clone(), to.version(), to.body().fault());
        Self { outlet, method, version, fault, has_begun: false, counts }
    }

    /// Has `body` count as the request's.
    pub(crate) fn watch(&mut self, body: &Incoming) {
        self.fault = body.fault();
    }

    #[inline]
    fn begin(&mut self, status: StatusCode) {
        self.has_begun = true;
        self.counts.inspect(|counts| counts.note_response(status));
    }

    fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()?.get()
    }

    /// Whether the client has made the request's body or the response fail.
    pub(crate) fn is_client_at_fault(&self) -> bool {
        self.fault().is_some() || self.outlet.has_failed()
    }

    #[inline]
    pub(crate) fn send(&mut self, response: Response<Body>) -> Result<()> {
        let (head, body) = response.into_parts();
        match body.0 {
            Kind::Bytes(bytes) => self.send_bytes(head, bytes),
            Kind::Reader(mut reader) => {
                self.stream(head, None, |out| Ok(out.copy(&mut *reader).map(|()| None)?))
            }
            Kind::Writer(write) => self.stream(head, None, |out| write(out).map(|()| None)),
            Kind::Upgrade(talk) => self.upgrade(head, talk),
        }
    }

    #[inline]
    pub(crate) fn send_bytes(&mut self, head: Parts, bytes: Bytes) -> Result<()> {
        // A handler may answer `HEAD` with no bytes, and mean nothing by that.
        let is_left_out = bytes.is_empty() && self.method == Method::HEAD;
        let length = self.check(&head, (!is_left_out).then_some(bytes.len() as u64))?;
        let bytes = if self.has_body(&head) { bytes } else { Bytes::new() };
        self.begin(head.status);
        Ok(self.outlet.send(head, length, bytes)?)
    }

    /// Sends `head`, and then what `write` writes and the trailers that it gives.
    pub(crate) fn stream(
        &mut self,
        head: Parts,
        length: Option<u64>,
        write: impl FnOnce(&mut Out<'_>) -> Result<Option<HeaderMap>>,
    ) -> Result<()> {
        let length = self.check(&head, length)?;
        self.begin(head.status);
        if !self.has_body(&head) {
            return Ok(self.outlet.send(head, length, Bytes::new())?);
        }
        self.outlet.begin(head, length)?;
        let mut out = Out { outlet: self.outlet, left: length };
        let trailers = write(&mut out).inspect_err(|_| {
            if out.left == Some(0) {
                out.outlet.withhold();
            }
        })?;
        if let Some(left @ 1..) = out.left {
            return Err(format!("the body is {left} bytes short of its Content-Length").into());
        }
        Ok(self.outlet.finish(trailers)?)
    }

    /// Whether `head` ends HTTP/1.1 on its connection.
    #[inline]
    pub(crate) fn is_switch(&self, head: &Parts) -> bool {
        let is_tunnel = self.method == Method::CONNECT && head.status.is_success();
        self.version == Version::HTTP_11
            && (is_tunnel || head.status == StatusCode::SWITCHING_PROTOCOLS)
    }

    pub(crate) fn upgrade(&mut self, head: Parts, talk: Upgrade) -> Result<()> {
        if self.version != Version::HTTP_11 {
            return Err(format!("an upgrade needs HTTP/1.1, and this is {:?}", self.version).into());
        } else if !self.is_switch(&head) {
            return Err(format!("an upgrade needs the status 101, not {}", head.status).into());
        }
        self.begin(head.status);
        Ok(self.outlet.upgrade(head, talk)?)
    }

    #[inline]
    pub(crate) fn has_body(&self, head: &Parts) -> bool {
        self.method != Method::HEAD
            && !matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    }

    /// Checks `head` against the request and the body's `length`, and gives the length to state.
    #[inline]
    fn check(&self, head: &Parts, length: Option<u64>) -> Result<Option<u64>> {
        if let Some(fault) = self.fault().filter(|fault| fault.status != head.status) {
            return Err(fault.message.clone().into());
        } else if head.status.is_informational() {
            return Err(format!("the status {} cannot end a request", head.status).into());
        }
        match (head.status, stated_length(&head.headers)?, length) {
            (StatusCode::NO_CONTENT, ..) => Ok(None),
            (StatusCode::NOT_MODIFIED, stated, _) => Ok(stated),
            (_, Some(stated), Some(length)) if stated != length && self.method != Method::HEAD => {
                Err(format!("Content-Length is {stated}, but the body has {length} bytes").into())
            }
            (_, stated, length) => Ok(stated.or(length)),
        }
    }

    /// Answers a request whose handler has failed, unless its response has begun.
    pub(crate) fn fail(&mut self) {
        match self.fault().cloned() {
            _ if self.has_begun => {}
            Some(fault) => self.refuse(fault.status, &fault.message),
            None => self.refuse(StatusCode::INTERNAL_SERVER_ERROR, "internal server error"),
        }
    }

    pub(crate) fn refuse(&mut self, status: StatusCode, text: &str) {
        self.begin(status);
        refuse(self.outlet, &self.method, status, text);
    }
}

/// Sends a response of the server's own, with one line of text.
#[cold]
pub(crate) fn refuse(outlet: &mut dyn Outlet, method: &Method, status: StatusCode, text: &str) {
    let (mut head, text) = Response::new(Bytes::from(format!("{text}\n"))).into_parts();
    head.status = status;
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    let length = Some(text.len() as u64);
    // The outlet keeps its failure, and there is nobody else to tell.
    let _ = outlet.send(head, length, if method == Method::HEAD { Bytes::new() } else { text });
}

/// A `Content-Length`, which is only digits.
pub(crate) fn parse_length(value: &[u8]) -> Option<u64> {
    str::from_utf8(value).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

#[inline]
fn stated_length(headers: &HeaderMap) -> Result<Option<u64>> {
    let mut stated = None;
    for (name, value) in headers {
        if name == CONTENT_LENGTH {
            let length = parse_length(value.as_bytes())
                .ok_or_else(|| format!("Content-Length is not a number: {value:?}"))?;
            if stated.replace(length).is_some_and(|other| other != length) {
                return Err("there are two different Content-Lengths".into());
            }
        } else if name == TRANSFER_ENCODING && !value.as_bytes().eq_ignore_ascii_case(b"chunked") {
            return Err(format!("cannot send the Transfer-Encoding {value:?}").into());
        }
    }
    Ok(stated)
}

/// What a streamed body is written to. It holds the body to its length.
pub(crate) struct Out<'a> {
    outlet: &'a mut dyn Outlet,
    /// How many more bytes `Content-Length` promises.
    left: Option<u64>,
}

impl Out<'_> {
    pub(crate) fn write_bytes(&mut self, bytes: Bytes) -> io::Result<()> {
        self.check_room(bytes.len())?;
        self.note_sent(bytes.len() as u64);
        self.outlet.write_bytes(bytes)
    }

    fn copy(&mut self, reader: &mut dyn Reader) -> io::Result<()> {
        let spliced = self.outlet.splice(reader, self.left.unwrap_or(u64::MAX))?;
        self.note_sent(spliced);
        // With a byte to spare, a reader that is too long fails before its last part is sent.
        let size = self.left.map_or(32 << 10, |left| left.min(64 << 10));
        let mut buf = vec![0; size as usize + 1];
        loop {
            let is_last = self.left.is_some_and(|left| left <= size);
            match reader.read(&mut buf[..size as usize + usize::from(is_last)]) {
                Ok(0) => return Ok(()),
                Ok(count) => self.write_all(&buf[..count])?,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn check_room(&self, count: usize) -> io::Result<()> {
        if self.left.is_some_and(|left| left < count as u64) {
            let message = "the body is longer than its Content-Length";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    fn note_sent(&mut self, count: u64) {
        self.left = self.left.map(|left| left - count);
    }
}

impl Write for Out<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        self.check_room(bytes.len())?;
        self.outlet.write(bytes).inspect(|&count| self.note_sent(count as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.outlet.flush()
    }
}
