//! Writes one response: its head, and its body in the framing that the client can read.

use std::io::{self, Write};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, DATE, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use withy_runtime::is_cancelled;

use super::head::{Terms, has_token};
use super::loan::Loan;
use super::outbox::{Held, Output};
use crate::body::Upgrade;
use crate::date;
use crate::responder::Outlet;

pub(super) struct Reply<'a, 'scope, 'env> {
    output: &'a mut Output<'scope, 'env>,
    terms: Terms,
    loan: Option<&'a Loan>,
    /// Says, as the head is written, whether the server wants the connection to end.
    must_close: &'a mut dyn FnMut() -> bool,
    framing: Framing,
    ending: Ending,
    /// The connection closes after this response.
    is_last: bool,
    /// The map of headers, once they have been written.
    headers: Option<HeaderMap>,
}

/// How the client is to find the end of the body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// There is no body, and no word of one.
    None,
    Length(u64),
    Chunked,
    /// By the end of the connection.
    Close,
    /// The connection leaves HTTP.
    Upgrade,
}

/// How far a response has come.
pub(super) enum Ending {
    Whole,
    /// To its end, and it is the connection's last.
    Last,
    Upgrade(Upgrade),
    /// Not to its end, which its framing will show.
    Broken,
    /// Not to its end, and the connection must be cut at once.
    Aborted,
}

impl<'a, 'scope, 'env> Reply<'a, 'scope, 'env> {
    #[inline]
    pub(super) fn new(
        output: &'a mut Output<'scope, 'env>,
        terms: Terms,
        loan: Option<&'a Loan>,
        must_close: &'a mut dyn FnMut() -> bool,
    ) -> Self {
        let (framing, ending, is_last) = (Framing::None, Ending::Broken, terms.is_last);
        Self { output, terms, loan, must_close, framing, ending, is_last, headers: None }
    }

    /// Gives how the response has ended, and its map of headers for another use.
    #[inline]
    pub(super) fn end(mut self, spare_headers: &mut HeaderMap) -> Ending {
        if let Some(mut headers) = self.headers.take() {
            headers.clear();
            *spare_headers = headers;
        }
        match self.ending {
            Ending::Whole if self.is_last => Ending::Last,
            Ending::Broken if self.framing == Framing::Close || is_cancelled() => Ending::Aborted,
            ending => ending,
        }
    }

    /// Adds the head to the output, with some of `body`, and gives how much of that.
    #[inline]
    fn write_head(&mut self, head: Parts, framing: Framing, body: &[u8]) -> io::Result<usize> {
        // A client takes the success of a `CONNECT` for a tunnel, whatever the head says of a body.
        let is_tunnel = self.terms.is_connect && head.status.is_success();
        self.framing =
            if is_tunnel && framing != Framing::Upgrade { Framing::Close } else { framing };
        // What follows a `CONNECT` that is refused may be meant for the tunnel.
        self.is_last |= self.framing == Framing::Close
            || self.terms.is_connect
            || (self.must_close)()
            || self.loan.is_some_and(Loan::is_hopeless);
        let may_be_read = self.loan.is_some_and(Loan::is_out);
        let (terms, framing, is_last) = (self.terms, self.framing, &mut self.is_last);
        let taken = self.output.add(|held, transport| {
            if may_be_read {
                held.pay_continue();
            }
            held.owes_continue = false;
            encode_head(held, &head, terms, framing, is_last);
            held.write(body, false, transport)
        });
        self.headers = Some(head.headers);
        taken
    }

    #[inline]
    fn write_data(&mut self, data: &[u8]) -> io::Result<usize> {
        let is_chunked = self.framing == Framing::Chunked;
        self.output.add(|held, transport| held.write(data, is_chunked, transport))
    }
}

impl Outlet for Reply<'_, '_, '_> {
    fn send(&mut self, head: Parts, length: Option<u64>, body: Bytes) -> io::Result<()> {
        let mut taken =
            self.write_head(head, length.map_or(Framing::None, Framing::Length), &body)?;
        while taken < body.len() {
            taken += self.write_data(&body[taken..])?;
        }
        self.ending = Ending::Whole;
        Ok(())
    }

    fn upgrade(&mut self, head: Parts, talk: Upgrade) -> io::Result<()> {
        self.write_head(head, Framing::Upgrade, &[])?;
        self.ending = Ending::Upgrade(talk);
        Ok(())
    }

    fn begin(&mut self, head: Parts, length: Option<u64>) -> io::Result<()> {
        let unknown = if self.terms.is_http_10 { Framing::Close } else { Framing::Chunked };
        self.write_head(head, length.map_or(unknown, Framing::Length), &[])?;
        if self.framing == Framing::Close {
            // Any other end than `finish`, even of the process, must not look like the end of the body.
            self.output.outbox.transport.socket.reset_on_close(true)?;
        }
        self.output.flush_soon()
    }

    fn finish(&mut self, trailers: Option<HeaderMap>) -> io::Result<()> {
        match self.framing {
            Framing::Chunked => self.output.add(|held, _| {
                held.begin_chunk(0);
                for (name, value) in trailers.iter().flatten().filter(|it| !is_framing(it.0)) {
                    encode_field(&mut held.bytes, name, value);
                }
                held.bytes.extend_from_slice(b"\r\n");
                Ok(())
            })?,
            Framing::Close => {
                self.output.flush()?;
                self.output.outbox.transport.socket.reset_on_close(false)?;
            }
            _ => {}
        }
        self.ending = Ending::Whole;
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn splice(&mut self, reader: &mut dyn crate::body::Reader, most: u64) -> io::Result<u64> {
        if self.output.outbox.transport.tls.is_some() {
            return Ok(0);
        }
        let is_chunked = self.framing == Framing::Chunked;
        super::file::send(self.output, reader, most, is_chunked)
    }

    fn withhold(&mut self) {
        let _ = self.output.outbox.lock().map(|mut held| held.bytes.pop());
    }

    fn has_failed(&self) -> bool {
        self.output.has_failed()
    }
}

impl Write for Reply<'_, '_, '_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let taken = self.write_data(data)?;
        // The bytes have been taken, so a failure is for the next call to report.
        let _ = self.output.flush_soon();
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

#[inline]
fn encode_head(held: &mut Held, head: &Parts, terms: Terms, framing: Framing, is_last: &mut bool) {
    let out = &mut held.bytes;
    out.reserve(256);
    if head.status == StatusCode::OK && !terms.is_http_10 {
        out.extend_from_slice(b"HTTP/1.1 200 OK\r\n");
    } else {
        let (version, reason) = (u8::from(!terms.is_http_10), head.status.canonical_reason());
        let _ =
            write!(out, "HTTP/1.{version} {} {}\r\n", head.status.as_str(), reason.unwrap_or(""));
    }

    let (mut has_date, mut says_close) = (false, false);
    for (name, value) in head.headers.iter().filter(|(name, _)| !is_framing(name)) {
        has_date |= name == DATE;
        if name == CONNECTION && framing != Framing::Upgrade {
            says_close |= has_token(value.as_bytes(), b"close");
            // Whether the connection goes on is for the server to say.
            if has_token(value.as_bytes(), b"keep-alive") {
                *is_last |= std::mem::take(&mut says_close);
                continue;
            }
        }
        encode_field(out, name, value);
    }
    *is_last |= says_close;

    match framing {
        Framing::Length(length) => {
            out.extend_from_slice(b"content-length: ");
            out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
        Framing::Chunked => out.extend_from_slice(b"transfer-encoding: chunked\r\n"),
        Framing::None | Framing::Close | Framing::Upgrade => {}
    }
    if *is_last && !says_close && framing != Framing::Upgrade {
        out.extend_from_slice(b"connection: close\r\n");
    } else if !*is_last && terms.is_http_10 {
        out.extend_from_slice(b"connection: keep-alive\r\n");
    }
    if !has_date {
        out.extend_from_slice(b"date: ");
        out.extend_from_slice(&date::now());
        out.extend_from_slice(b"\r\n");
    }
    out.extend_from_slice(b"\r\n");
}

#[inline]
fn is_framing(name: &HeaderName) -> bool {
    name == CONTENT_LENGTH || name == TRANSFER_ENCODING
}

/// Neither type can hold a line end.
#[inline]
fn encode_field(out: &mut Vec<u8>, name: &HeaderName, value: &HeaderValue) {
    out.extend_from_slice(name.as_ref());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value.as_bytes());
    out.extend_from_slice(b"\r\n");
}
