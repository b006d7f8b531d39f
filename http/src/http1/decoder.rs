//! Finds a request's body in the input: by its length, or in chunks.
//!
//! The lines of a chunked body must end in CR LF, and hold no other control character than a tab.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;

use super::input::Input;

/// The longest line: a chunk's size with its extensions, or a trailer.
const MAX_LINE: usize = 8 << 10;
const MAX_TRAILERS: usize = 100;

pub(super) struct Decoder {
    /// How many bytes of data come next.
    left: u64,
    /// What comes after those.
    then: Expect,
    /// How many more bytes the lines may have. Each byte of data earns as many as the smallest chunk needs,
    /// so a limit on the body's size also bounds them.
    allowance: u64,
}

enum Expect {
    End,
    /// The line end after a chunk's data.
    ChunkEnd,
    Size,
    Trailer(Box<HeaderMap>),
    /// The body has proved malformed.
    Nothing,
}

#[derive(Debug)]
pub(super) struct Malformed;

pub(super) enum Step {
    Frame(Frame<Bytes>),
    NeedInput,
    End,
}

impl Decoder {
    pub(super) fn of_length(length: u64) -> Self {
        Self { left: length, then: Expect::End, allowance: 0 }
    }

    pub(super) fn chunked(allowance: usize) -> Self {
        Self { left: 0, then: Expect::Size, allowance: allowance as u64 }
    }

    /// How much of the body is left, if that is known.
    #[inline]
    pub(super) fn remaining(&self) -> Option<u64> {
        matches!(self.then, Expect::End).then_some(self.left)
    }

    /// How many of the bytes that come next are data.
    pub(super) fn data_ahead(&self) -> u64 {
        self.left
    }

    /// Notes that `count` of those have been taken.
    pub(super) fn note_data(&mut self, count: usize) {
        self.left -= count as u64;
        self.allowance = self.allowance.saturating_add(count as u64 * b"1\r\n\r\n".len() as u64);
    }

    /// Takes the next part of the body from `input`.
    pub(super) fn step(&mut self, input: &mut Input) -> Result<Step, Malformed> {
        loop {
            if self.left > 0 {
                let count = self.left.min(input.unread().len() as u64) as usize;
                self.note_data(count);
                return Ok(match count {
                    0 => Step::NeedInput,
                    _ => Step::Frame(Frame::data(input.take(count))),
                });
            } else if let Expect::End = self.then {
                return Ok(Step::End);
            }
            let expected = std::mem::replace(&mut self.then, Expect::Nothing);
            let Some(line) = first_line(input.unread())? else {
                self.then = expected;
                return Ok(Step::NeedInput);
            };
            let (size, mut trailers) = (line.len() + 2, None);
            self.allowance = self.allowance.checked_sub(size as u64).ok_or(Malformed)?;
            self.then = match (expected, line) {
                (Expect::ChunkEnd, []) => Expect::Size,
                (Expect::Size, _) => {
                    self.left = chunk_size(line).ok_or(Malformed)?;
                    if self.left > 0 { Expect::ChunkEnd } else { Expect::Trailer(Box::default()) }
                }
                (Expect::Trailer(all), []) => {
                    trailers = Some(*all).filter(|all| !all.is_empty());
                    Expect::End
                }
                (Expect::Trailer(mut all), _) if all.len() < MAX_TRAILERS => {
                    let (name, value) = trailer(line).ok_or(Malformed)?;
                    all.append(name, value);
                    Expect::Trailer(all)
                }
                _ => return Err(Malformed),
            };
            input.consume(size);
            if let Some(trailers) = trailers {
                return Ok(Step::Frame(Frame::trailers(trailers)));
            }
        }
    }
}

/// The first line without its end, if it is whole.
fn first_line(input: &[u8]) -> Result<Option<&[u8]>, Malformed> {
    let is_text = |byte: &&u8| **byte == b'\t' || !byte.is_ascii_control();
    let length = input.iter().take(MAX_LINE).take_while(is_text).count();
    match input.split_at(length) {
        (line, [b'\r', b'\n', ..]) => Ok(Some(line)),
        (_, [] | [b'\r']) => Ok(None),
        _ => Err(Malformed),
    }
}

/// Hexadecimal digits, and perhaps extensions, which mean nothing here.
fn chunk_size(line: &[u8]) -> Option<u64> {
    let (digits, rest) = line.split_at(line.iter().take_while(|it| it.is_ascii_hexdigit()).count());
    let size = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    matches!(rest.trim_ascii_start(), [] | [b';', ..]).then_some(size)
}

fn trailer(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
    HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value[1..].trim_ascii()).ok())
}
