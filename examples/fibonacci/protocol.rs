//! fib's wire format, with no I/O: bytes to requests, and answers to bytes.
//!
//! A connection starts out taking each read as one request, for clients that send `1` and wait.
//! From its first newline on, requests are lines, however they are split into reads.

use std::io::Write;
use std::{fmt, iter};

/// The longest line, without its LF or CRLF.
const MAX_LINE: usize = 1024;

/// The least size of a read buffer. A smaller one would cut a long line into several requests.
pub const READ_SIZE: usize = MAX_LINE + b"\r\n".len();

/// The `n` that a client asked for; negative ones are 0.
pub type Request = Result<u8, BadRequest>;

/// Why a request gets no number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadRequest {
    NotANumber,
    Above(u8),
    /// This one also ends the connection.
    TooLong,
}

impl fmt::Display for BadRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotANumber => write!(f, "not a whole number"),
            Self::Above(max_n) => write!(f, "the number is above the limit of {max_n}"),
            Self::TooLong => write!(f, "the line is longer than {MAX_LINE} bytes"),
        }
    }
}

impl std::error::Error for BadRequest {}

/// Finds the requests in what one connection sends.
pub struct Parser {
    max_n: u8,
    saw_newline: bool,
    /// The start of a line whose end has yet to arrive.
    unfinished: Vec<u8>,
}

impl Parser {
    pub fn new(max_n: u8) -> Self {
        Self { max_n, saw_newline: false, unfinished: Vec::new() }
    }

    /// Whether a request has begun to arrive.
    pub fn is_mid_request(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// The requests that one read completes. An empty read is the end of the stream.
    #[inline]
    pub fn requests(&mut self, read: &[u8]) -> impl Iterator<Item = Request> {
        let at_end = read.is_empty();
        let mut unparsed = Some(read);
        iter::from_fn(move || {
            while let Some(input) = unparsed.take() {
                let newline = input.iter().position(|&byte| byte == b'\n');
                let (text, rest) = input.split_at(newline.unwrap_or(input.len()));
                unparsed = rest.get(1..).filter(|rest| !rest.is_empty());
                self.saw_newline |= newline.is_some();
                let ends_request = newline.is_some() || at_end || !self.saw_newline;
                let request = if ends_request && self.unfinished.is_empty() {
                    parse(text, self.max_n)
                } else {
                    self.gather(text, ends_request)
                };
                if request.is_some() {
                    return request;
                }
            }
            None
        })
    }

    /// Takes one piece of a line that is split over reads.
    #[cold]
    fn gather(&mut self, piece: &[u8], is_last: bool) -> Option<Request> {
        self.unfinished.extend_from_slice(piece);
        if !is_last && !is_too_long(&self.unfinished) {
            return None;
        }
        let request = parse(&self.unfinished, self.max_n);
        self.unfinished.clear();
        request
    }
}

fn is_too_long(line: &[u8]) -> bool {
    line.strip_suffix(b"\r").unwrap_or(line).len() > MAX_LINE
}

/// Gives `None` for a blank line. Unlike `str::parse`, it takes any number of digits.
#[inline]
fn parse(line: &[u8], max_n: u8) -> Option<Request> {
    if is_too_long(line) {
        return Some(Err(BadRequest::TooLong));
    }
    let (sign, digits) = match line.trim_ascii() {
        [] => return None,
        [b'-', digits @ ..] => (0, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return Some(Err(BadRequest::NotANumber));
    }
    let n = sign
        * digits.iter().fold(0_u8, |n, digit| n.saturating_mul(10).saturating_add(digit - b'0'));
    Some(if n <= max_n { Ok(n) } else { Err(BadRequest::Above(max_n)) })
}

/// Appends the reply that gives `number`.
#[inline]
pub fn push_number(replies: &mut Vec<u8>, number: u64) {
    replies.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    replies.push(b'\n');
}

/// Appends the reply to a bad request.
#[cold]
pub fn push_error(replies: &mut Vec<u8>, cause: BadRequest) {
    writeln!(replies, "error: {cause}").expect("a Vec takes every write");
}
