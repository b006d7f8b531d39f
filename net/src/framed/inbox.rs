//! Bytes that have been read but not yet used, in a buffer whose size follows what arrived.

use std::io::{self, ErrorKind, Read};

/// The size of the first read.
const SMALLEST: usize = 1024;

/// A buffer that grew past this is given back once it is used up, so an idle connection is small.
const LARGEST_KEPT: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Inbox {
    /// `buffer[start..end]` is unread, and the rest is room.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.end && self.buffer.len() > LARGEST_KEPT {
            *self = Self::default();
        }
    }

    /// Reads once, towards having `wanted` bytes unread. Returns false at the end of the stream.
    pub(super) fn fill(&mut self, stream: &mut impl Read, wanted: usize) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        // Only bytes that came make it grow. `wanted` is the peer's claim, and merely caps that.
        if self.end == self.buffer.len() {
            let size = (2 * self.end).min(wanted).max(SMALLEST);
            self.buffer.reserve_exact(size - self.end);
            self.buffer.resize(size, 0);
        }
        loop {
            match stream.read(&mut self.buffer[self.end..]) {
                Ok(count) => {
                    self.end += count;
                    return Ok(count > 0);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}
