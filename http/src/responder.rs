//! The handler's side of a response: checks that it is valid, and sends it through the exchange.

use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};

use crate::Result;
use crate::body::{Body, Kind, Upgrade};
use crate::exchange::{Content, End, Exchange};
use crate::incoming::{Fault, Incoming};

pub(crate) struct Responder<'a> {
    exchange: &'a Exchange,
    pub(crate) method: Method,
    version: Version,
    idle_timeout: Duration,
    /// Set if the request's body has failed.
    fault: Option<Arc<OnceLock<Fault>>>,
    /// The head has gone to the exchange.
    has_begun: bool,
}

impl<'a> Responder<'a> {
    pub(crate) fn new(
        exchange: &'a Exchange,
        to: &Request<Incoming>,
        idle_timeout: Duration,
    ) -> Self {
        let (method, version, fault) = (to.method().clone(), to.version(), to.body().fault());
        Self { exchange, method, version, idle_timeout, fault, has_begun: false }
    }

    pub(crate) fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()?.get()
    }

    pub(crate) fn send(&mut self, response: Response<Body>) -> Result<()> {
        let (mut head, body) = response.into_parts();
        match body.0 {
            Kind::Bytes(bytes) => {
                // A handler may answer `HEAD` with no bytes, and mean nothing by that.
                let is_left_out = bytes.is_empty() && self.method == Method::HEAD;
                let length = (!is_left_out).then_some(bytes.len() as u64);
                let has_body = self.check(&mut head, length)?.is_some();
                self.begin(head, Content::Whole(if has_body { bytes } else { Bytes::new() }));
                Ok(())
            }
            Kind::Writer(write) => self.stream(head, None, |out| write(out).map(|()| None)),
            Kind::Upgrade(talk) => self.upgrade(head, talk),
        }
    }

    /// Sends `head`, and then what `write` writes and the trailers that it gives.
    pub(crate) fn stream(
        &mut self,
        mut head: Parts,
        length: Option<u64>,
        write: impl FnOnce(&mut dyn Write) -> Result<Option<HeaderMap>>,
    ) -> Result<()> {
        let Some(length) = self.check(&mut head, length)? else {
            self.begin(head, Content::Whole(Bytes::new()));
            return Ok(());
        };
        self.begin(head, Content::Streamed(length));
        let mut out =
            Out { exchange: self.exchange, idle_timeout: self.idle_timeout, left: length };
        let trailers = write(&mut out)?;
        if let Some(left @ 1..) = out.left {
            return Err(format!("the body is {left} bytes short of its Content-Length").into());
        }
        self.exchange.put_end(End::Complete(trailers));
        Ok(())
    }

    fn upgrade(&mut self, head: Parts, talk: Upgrade) -> Result<()> {
        let is_tunnel = self.method == Method::CONNECT && head.status.is_success();
        if self.version != Version::HTTP_11 {
            return Err(format!("an upgrade needs HTTP/1.1, and this is {:?}", self.version).into());
        } else if head.status != StatusCode::SWITCHING_PROTOCOLS && !is_tunnel {
            return Err(format!("an upgrade needs the status 101, not {}", head.status).into());
        }
        self.begin(head, Content::Upgrade(talk));
        Ok(())
    }

    /// Checks `head` against the request and the body's `length`. Gives `None` if no body may follow,
    /// and otherwise the length that the client will expect.
    fn check(&self, head: &mut Parts, length: Option<u64>) -> Result<Option<Option<u64>>> {
        if let Some(fault) = self.fault().filter(|fault| fault.status != head.status) {
            return Err(fault.message.clone().into());
        } else if head.status.is_informational() {
            return Err(format!("the status {} cannot end a request", head.status).into());
        } else if matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            return Ok(None);
        }
        let stated = stated_length(&head.headers)?;
        if self.method == Method::HEAD {
            if let (None, Some(length)) = (stated, length) {
                head.headers.insert(CONTENT_LENGTH, length.into());
            }
            return Ok(None);
        }
        match (stated, length) {
            (Some(stated), Some(length)) if stated != length => {
                Err(format!("Content-Length is {stated}, but the body has {length} bytes").into())
            }
            _ => Ok(Some(stated.or(length))),
        }
    }

    fn begin(&mut self, head: Parts, content: Content) {
        self.has_begun = true;
        self.exchange.put_head(Response::from_parts(head, content));
    }

    /// Ends the response after a failure: with a status if it has not begun, unless the client has left.
    pub(crate) fn fail(&self, client_has_left: bool) {
        let (status, text) = match self.fault() {
            Some(fault) => (fault.status, fault.message.as_str()),
            None => (StatusCode::INTERNAL_SERVER_ERROR, "internal server error"),
        };
        if self.has_begun || client_has_left {
            self.exchange.put_end(End::Broken);
        } else {
            self.exchange.put_head(refusal(&self.method, status, text));
        }
    }
}

/// A response of the server's own, with one line of text.
pub(crate) fn refusal(method: &Method, status: StatusCode, text: &str) -> Response<Content> {
    let text = if method == Method::HEAD { String::new() } else { format!("{text}\n") };
    let mut response = Response::new(Content::Whole(text.into()));
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    response
}

fn stated_length(headers: &HeaderMap) -> Result<Option<u64>> {
    let Some(value) = headers.get(CONTENT_LENGTH) else { return Ok(None) };
    let length = value.to_str().ok().and_then(|text| text.parse().ok());
    length.map(Some).ok_or_else(|| format!("Content-Length is not a number: {value:?}").into())
}

/// What a streamed body is written to.
struct Out<'a> {
    exchange: &'a Exchange,
    idle_timeout: Duration,
    /// How many more bytes `Content-Length` promises.
    left: Option<u64>,
}

impl Write for Out<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        } else if self.left.is_some_and(|left| left < bytes.len() as u64) {
            let message = "the body is longer than its Content-Length";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let count = self.exchange.put_data(bytes, self.idle_timeout)?;
        self.left = self.left.map(|left| left - count as u64);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.exchange.flush(self.idle_timeout)
    }
}
