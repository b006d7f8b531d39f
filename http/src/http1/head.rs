//! Parses a request's head, and decides by RFC 9112 where its body ends.
//!
//! Whatever two parsers could read in different ways is refused, since a proxy in front may be the other.

use std::mem::{self, MaybeUninit};

use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version};

use super::decoder::Decoder;
use super::input::Input;
use crate::incoming::Incoming;
use crate::responder::parse_length;

const MAX_HEADERS: usize = 100;
/// Room for all of them would cost each connection another page of stack.
const USUAL_HEADERS: usize = 24;

pub(super) struct Head {
    /// Its body is empty so far.
    pub(super) request: Request<Incoming>,
    pub(super) terms: Terms,
    pub(super) body: Decoder,
}

/// What a request says about its response and its connection.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) is_http_10: bool,
    pub(super) is_connect: bool,
    /// The client will send no other request.
    pub(super) is_last: bool,
    pub(super) expects_continue: bool,
}

impl Terms {
    /// For a request that is refused.
    pub(super) const UNKNOWN: Self =
        Self { is_http_10: false, is_connect: false, is_last: true, expects_continue: false };
}

pub(super) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) why: &'static str,
}

impl Refusal {
    pub(super) const TOO_SLOW: Self =
        Self { status: StatusCode::REQUEST_TIMEOUT, why: "the request's head took too long" };

    fn bad(why: &'static str) -> Self {
        Self { status: StatusCode::BAD_REQUEST, why }
    }

    fn too_large(why: &'static str) -> Self {
        Self { status: StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, why }
    }
}

/// Takes a head from `input`, if one is whole. An earlier call has found none in the first `parsed` bytes.
/// The request gets `spare` as its map of headers.
#[inline]
pub(super) fn parse(
    input: &mut Input,
    parsed: usize,
    max_size: usize,
    spare: &mut HeaderMap,
) -> Result<Option<Head>, Refusal> {
    parse_up_to::<USUAL_HEADERS>(input, parsed, max_size, spare)
}

#[inline(never)]
fn parse_up_to<const HEADERS: usize>(
    input: &mut Input,
    parsed: usize,
    max_size: usize,
    spare: &mut HeaderMap,
) -> Result<Option<Head>, Refusal> {
    let (unread, copies) = input.unread_and_copies();
    let unread = &unread[..unread.len().min(max_size)];
    let mut fields = [const { MaybeUninit::uninit() }; HEADERS];
    let mut line = httparse::Request::new(&mut []);
    // To parse again at each byte of a head that trickles would take quadratic time. Its lines are few.
    let outcome = if parsed == 0 || unread[parsed..].contains(&b'\n') {
        line.parse_with_uninit_headers(unread, &mut fields)
    } else {
        Ok(httparse::Status::Partial)
    };
    let size = match outcome {
        Ok(httparse::Status::Complete(size)) => size,
        Ok(httparse::Status::Partial) if unread.len() < max_size => return Ok(None),
        Ok(httparse::Status::Partial) => {
            Err(Refusal::too_large("the request's head is too large"))?
        }
        Err(httparse::Error::TooManyHeaders) if HEADERS < MAX_HEADERS => {
            return parse_up_to::<MAX_HEADERS>(input, parsed, max_size, spare);
        }
        Err(httparse::Error::TooManyHeaders) => {
            Err(Refusal::too_large("the request has more than 100 headers"))?
        }
        Err(_) => Err(Refusal::bad("the request's head is malformed"))?,
    };

    // People end each line with LF alone, but a mixture is for hiding a line from a proxy.
    let offset = |part: &[u8]| part.as_ptr().addr() - unread.as_ptr().addr();
    let ends_in_cr_lf = |line_end: usize| unread[line_end - 2] == b'\r';
    let has_cr = ends_in_cr_lf(size);
    if ends_in_cr_lf(size - 1 - usize::from(has_cr)) != has_cr
        || line.headers.iter().any(|field| ends_in_cr_lf(offset(field.name.as_bytes())) != has_cr)
    {
        return Err(Refusal::bad("the request's head mixes CR LF and LF"));
    }

    // The target and the headers' values are slices of one copy.
    copies.extend_from_slice(&unread[..size]);
    let text = copies.split().freeze();
    let share = |part: &[u8]| match part.len() {
        0 => bytes::Bytes::new(),
        length => text.slice(offset(part)..offset(part) + length),
    };

    let (mut request, mut seen) = (Request::new(Incoming::default()), Seen::default());
    *request.headers_mut() = mem::take(spare);
    request.headers_mut().reserve(line.headers.len());
    for field in &*line.headers {
        let name = HeaderName::from_bytes(field.name.as_bytes());
        let (Ok(name), Ok(value)) = (name, HeaderValue::from_maybe_shared(share(field.value)))
        else {
            return Err(Refusal::bad("the request has a malformed header"));
        };
        seen.note(&name, field.value)?;
        request.headers_mut().append(name, value);
    }
    let (Some(Ok(method)), Some(Ok(target))) = (
        line.method.map(|method| Method::from_bytes(method.as_bytes())),
        line.path.map(|target| Uri::from_maybe_shared(share(target.as_bytes()))),
    ) else {
        return Err(Refusal::bad("the request's method or target is malformed"));
    };

    let is_http_10 = line.version == Some(0);
    check_target(&method, &target, seen.host, is_http_10)?;
    let body = seen.body(is_http_10, max_size)?;
    let terms = Terms {
        is_http_10,
        is_connect: method == Method::CONNECT,
        is_last: seen.close || (is_http_10 && !seen.keep_alive),
        expects_continue: seen.expects_continue && !is_http_10,
    };
    (*request.method_mut(), *request.uri_mut()) = (method, target);
    *request.version_mut() = if is_http_10 { Version::HTTP_10 } else { Version::HTTP_11 };
    input.consume(size);
    Ok(Some(Head { request, terms, body }))
}

/// What the headers that concern the server itself have said.
#[derive(Default)]
struct Seen<'a> {
    host: Option<&'a [u8]>,
    length: Option<u64>,
    is_chunked: bool,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
}

impl<'a> Seen<'a> {
    #[inline]
    fn note(&mut self, name: &HeaderName, value: &'a [u8]) -> Result<(), Refusal> {
        if name == HOST {
            if self.host.replace(value).is_some() || host_name(value).is_none() {
                return Err(Refusal::bad("the request's Host is doubled or invalid"));
            }
        } else if name == CONTENT_LENGTH {
            if mem::replace(&mut self.length, parse_length(value)).is_some()
                || self.length.is_none()
            {
                return Err(Refusal::bad("the request's Content-Length is doubled or invalid"));
            }
        } else if name == TRANSFER_ENCODING {
            if mem::replace(&mut self.is_chunked, true) || !value.eq_ignore_ascii_case(b"chunked") {
                return Err(Refusal::bad("the request's Transfer-Encoding is not just `chunked`"));
            }
        } else if name == CONNECTION {
            if !value.is_ascii() {
                return Err(Refusal::bad("the request's Connection is invalid"));
            }
            self.close |= has_token(value, b"close");
            self.keep_alive |= has_token(value, b"keep-alive");
        } else if name == EXPECT {
            self.expects_continue |= value.eq_ignore_ascii_case(b"100-continue");
        }
        Ok(())
    }

    fn body(&self, is_http_10: bool, max_head_size: usize) -> Result<Decoder, Refusal> {
        match (self.is_chunked, self.length) {
            (false, length) => Ok(Decoder::of_length(length.unwrap_or(0))),
            (true, Some(_)) => {
                Err(Refusal::bad("the request has both Transfer-Encoding and Content-Length"))
            }
            (true, None) if is_http_10 => Err(Refusal::bad("HTTP/1.0 has no Transfer-Encoding")),
            (true, None) => Ok(Decoder::chunked(max_head_size)),
        }
    }
}

/// Whether a header's list has this item.
pub(super) fn has_token(list: &[u8], token: &[u8]) -> bool {
    list.split(|&byte| byte == b',').any(|item| item.trim_ascii().eq_ignore_ascii_case(token))
}

/// A `Host` without its port, if it is valid. It may be empty.
fn host_name(host: &[u8]) -> Option<&[u8]> {
    let is_plain = |byte: &u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'-' | b'.')
            || b"_~%!$&'()*+;=".contains(byte)
    };
    let end = match host {
        [b'[', rest @ ..] => {
            let length = rest.iter().position(|byte| !is_plain(byte) && *byte != b':')?;
            (length > 0 && rest[length] == b']').then_some(length + 2)?
        }
        _ => host.iter().position(|byte| !is_plain(byte)).unwrap_or(host.len()),
    };
    match host.split_at(end) {
        (name, []) => Some(name),
        (name, [b':', port @ ..]) if port.iter().all(u8::is_ascii_digit) => Some(name),
        _ => None,
    }
}

fn check_target(
    method: &Method,
    target: &Uri,
    host: Option<&[u8]>,
    is_http_10: bool,
) -> Result<(), Refusal> {
    let suits_method = match (target.scheme(), target.authority()) {
        (None, Some(_)) => method == Method::CONNECT,
        _ if target.path() == "*" => method == Method::OPTIONS,
        _ => method != Method::CONNECT,
    };
    let why = match (host, target.host()) {
        _ if !suits_method => "the request's target does not suit its method",
        (None, _) if !is_http_10 => "the request has no Host",
        (Some(host), Some(named))
            if method != Method::CONNECT
                && !host_name(host).is_some_and(|it| it.eq_ignore_ascii_case(named.as_bytes())) =>
        {
            "the request's Host differs from its target"
        }
        _ => return Ok(()),
    };
    Err(Refusal::bad(why))
}
