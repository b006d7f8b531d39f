//! A frame's header: its settings, and how it is read and written.

use std::io::{self, ErrorKind};
use std::iter;

const MAX_HEADER_WIDTH: usize = 64;

/// The width of a frame's header, and the limit on its body.
///
/// ```
/// use withy::net::framed::{Format, Framed};
///
/// let mut framed = Framed::new(Vec::new(), Format::new().header_width(10).max_len(1024));
/// framed.write_frame(b"HELLO")?;
/// assert_eq!(framed.get_ref(), b"0000000005HELLO");
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Format {
    pub(super) header_width: usize,
    max_len: usize,
}

impl Format {
    /// Headers of five bytes, and bodies of up to 16 MiB, though five digits end at 99,999.
    pub const fn new() -> Self {
        Self { header_width: 5, max_len: 16 << 20 }
    }

    /// Sets the bytes in a header, from 1 to 64. With any other width, whatever uses the format
    /// fails with `InvalidInput`.
    pub const fn header_width(self, bytes: usize) -> Self {
        Self { header_width: bytes, ..self }
    }

    /// Sets the longest body that may be read or written.
    pub const fn max_len(self, bytes: usize) -> Self {
        Self { max_len: bytes, ..self }
    }

    pub(super) fn check(&self) -> io::Result<()> {
        match self.header_width {
            1..=MAX_HEADER_WIDTH => Ok(()),
            width => Err(io::Error::new(
                ErrorKind::InvalidInput,
                format!("a frame's header width must be from 1 to {MAX_HEADER_WIDTH}, not {width}"),
            )),
        }
    }

    /// The length that the header at the start of `input` promises, or `None` if more must come.
    /// Junk is refused at once, so that whoever types a short line of it is not left waiting.
    pub(super) fn parse_header(&self, input: &[u8]) -> io::Result<Option<usize>> {
        let header = &input[..input.len().min(self.header_width)];
        let refuse = |fault: &str| {
            let message = format!("the frame header \"{}\" {fault}", header.escape_ascii());
            Err(io::Error::new(ErrorKind::InvalidData, message))
        };
        let digits = trim_spaces(header);
        if !digits.iter().all(u8::is_ascii_digit) {
            let negative = matches!(digits, [b'-', b'0'..=b'9', ..]);
            return refuse(if negative { "is negative" } else { "is not a number" });
        }
        if header.len() < self.header_width {
            return Ok(None);
        }
        let len = digits.iter().try_fold(0_usize, |len, digit| {
            len.checked_mul(10)?.checked_add(usize::from(digit - b'0'))
        });
        match len {
            Some(0) if digits.is_empty() => refuse("is not a number"),
            Some(0) => refuse("is zero"),
            Some(len) if len <= self.max_len => Ok(Some(len)),
            _ => refuse(&format!("is above the limit of {} bytes", self.max_len)),
        }
    }

    /// The whole frame for `body`.
    pub(super) fn encode(&self, body: &[u8]) -> io::Result<Vec<u8>> {
        self.check()?;
        let (len, width) = (body.len(), self.header_width);
        let most = 10_usize.checked_pow(width as u32).map_or(usize::MAX, |past| past - 1);
        let most = most.min(self.max_len);
        if !(1..=most).contains(&len) {
            let message = format!("cannot write a frame of {len} bytes: it must have 1 to {most}");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let mut frame = Vec::with_capacity(width + len);
        // `write!` would add nearly 1% to the cost of serving a small frame.
        let digits = iter::successors(Some(len), |rest| Some(rest / 10)).take(width);
        frame.extend(digits.map(|rest| b'0' + (rest % 10) as u8));
        frame.reverse();
        frame.extend_from_slice(body);
        Ok(frame)
    }
}

impl Default for Format {
    fn default() -> Self {
        Self::new()
    }
}

/// Unlike `trim_ascii`, this leaves line ends, which have no place inside a header.
fn trim_spaces(mut bytes: &[u8]) -> &[u8] {
    while let [b' ', rest @ ..] | [rest @ .., b' '] = bytes {
        bytes = rest;
    }
    bytes
}
