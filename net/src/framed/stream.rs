//! Reads and writes frames on a stream. A frame stays in the inbox, header and all, until it is
//! whole, so a read that fails loses nothing.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};

use super::Format;
use super::inbox::Inbox;
use crate::trace::step;

/// A stream of [frames](super) over any [`Read`] or [`Write`]. It buffers its reads.
///
/// # Examples
///
/// ```
/// use withy::net::framed::{Format, Framed};
///
/// let mut framed = Framed::new(&b"00005abcde\r\n    2hi"[..], Format::new());
/// assert_eq!(framed.read_frame()?.unwrap(), b"abcde");
/// assert_eq!(framed.read_frame()?.unwrap(), b"hi");
/// assert_eq!(framed.read_frame()?, None);
/// # std::io::Result::Ok(())
/// ```
pub struct Framed<S> {
    stream: S,
    format: Format,
    inbox: Inbox,
    /// A write failed in mid-frame, so the peer would take another frame for the rest of that one.
    torn: bool,
}

impl<S> Framed<S> {
    /// Wraps a stream that stands at the start of a frame.
    pub fn new(stream: S, format: Format) -> Self {
        Self { stream, format, inbox: Inbox::default(), torn: false }
    }

    /// The stream.
    pub fn get_ref(&self) -> &S {
        &self.stream
    }

    /// The stream. Reading from it passes over the bytes that are buffered here.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.stream
    }

    /// The stream, and the bytes that were read from it but not yet returned as a frame.
    pub fn into_parts(self) -> (S, Vec<u8>) {
        (self.stream, self.inbox.unread().to_vec())
    }
}

impl<S: Read> Framed<S> {
    /// Reads the next frame's body, or `None` if the stream ends between frames.
    ///
    /// # Cancelling
    ///
    /// After a cancel, a timeout or any other error of the stream, the next call resumes where this
    /// one was.
    ///
    /// # Errors
    ///
    /// `InvalidData` for a header that is no number, is zero or negative, or is above the limit;
    /// later calls fail likewise. `UnexpectedEof` if the stream ends inside a frame.
    pub fn read_frame(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.format.check()?;
        self.wait_for_frame()?.then(|| self.finish_frame()).transpose()
    }

    /// Skips line ends, and says whether a frame's first byte has been read.
    #[inline]
    pub(super) fn has_begun_frame(&mut self) -> bool {
        let line_ends = self.inbox.unread().iter().take_while(|byte| b"\r\n".contains(byte));
        self.inbox.consume(line_ends.count());
        !self.inbox.unread().is_empty()
    }

    /// Reads until a frame's first byte is here. Returns false if the stream ends instead.
    pub(super) fn wait_for_frame(&mut self) -> io::Result<bool> {
        loop {
            if self.has_begun_frame() {
                return Ok(true);
            }
            if !self.inbox.fill(&mut self.stream, self.format.header_width)? {
                return Ok(false);
            }
        }
    }

    /// Reads the rest of a frame that has begun.
    pub(super) fn finish_frame(&mut self) -> io::Result<Vec<u8>> {
        let width = self.format.header_width;
        let len = loop {
            match self.format.parse_header(self.inbox.unread())? {
                Some(len) => break len,
                None => self.read_more("header", 0, width)?,
            }
        };
        step!("header promises {len} bytes");
        while self.inbox.unread().len() - width < len {
            self.read_more("body", width, len)?;
        }
        let body = self.inbox.unread()[width..][..len].to_vec();
        self.inbox.consume(width + len);
        step!("body of {len} bytes");
        Ok(body)
    }

    /// Reads more of a part of the frame, which starts at `offset` and has `len` bytes.
    fn read_more(&mut self, part: &str, offset: usize, len: usize) -> io::Result<()> {
        if self.inbox.fill(&mut self.stream, offset.saturating_add(len))? {
            return Ok(());
        }
        let got = self.inbox.unread().len() - offset;
        let message =
            format!("the stream ended after {got} of the {len} bytes of a frame's {part}");
        Err(io::Error::new(ErrorKind::UnexpectedEof, message))
    }
}

impl<S: Write> Framed<S> {
    /// Writes `body` as a frame, in one write if the stream takes it all, and flushes.
    ///
    /// # Cancelling
    ///
    /// If a cancel, a timeout or any other error comes after part of the frame went out, later calls
    /// fail, since the peer could no longer find the start of a frame.
    ///
    /// # Errors
    ///
    /// `InvalidInput`, with nothing written, if `body` is empty, is above the limit, or has a length
    /// that does not fit the header.
    pub fn write_frame(&mut self, body: &[u8]) -> io::Result<()> {
        if self.torn {
            return Err(io::Error::other("cannot write a frame: an earlier one was cut short"));
        }
        let frame = self.format.encode(body)?;
        let mut unsent = &frame[..];
        while !unsent.is_empty() {
            match self.stream.write(unsent) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    unsent = &unsent[count..];
                    self.torn = !unsent.is_empty();
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.stream.flush()
    }
}

impl<S: fmt::Debug> fmt::Debug for Framed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Framed")
            .field("stream", &self.stream)
            .field("format", &self.format)
            .field("buffered", &self.inbox.unread().len())
            .finish_non_exhaustive()
    }
}
