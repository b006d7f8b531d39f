//! Bytes that have been read from a connection and not yet used.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use crate::transport::Transport;

/// The size of the first read. Most heads fit.
const SMALLEST: usize = 1024;
/// Reads that fill the buffer make it grow to this size. Beyond it, only a long head does.
const COMFORTABLE: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Input {
    /// `buffer[start..end]` is unread, and what follows is room.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// What a request keeps of the input is copied here. The memory is used again once that is dropped.
    copies: BytesMut,
}

impl Input {
    #[inline]
    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// The unread bytes, and a place to copy them to.
    #[inline]
    pub(super) fn unread_and_copies(&mut self) -> (&[u8], &mut BytesMut) {
        (&self.buffer[self.start..self.end], &mut self.copies)
    }

    /// Consumes `count` bytes, and gives them.
    pub(super) fn take(&mut self, count: usize) -> Bytes {
        let (unread, copies) = self.unread_and_copies();
        copies.extend_from_slice(&unread[..count]);
        self.consume(count);
        self.copies.split().freeze()
    }

    /// Old clients send a spare line end after a body. Says whether anything else is unread.
    #[inline]
    pub(super) fn skip_blank_lines(&mut self) -> bool {
        loop {
            match self.unread() {
                [b'\r', b'\n', ..] => self.consume(2),
                [b'\n', ..] => self.consume(1),
                rest => return !rest.is_empty(),
            }
        }
    }

    /// Reads once, and gives how much came. Gives `None` if nothing has come within `time`.
    #[inline]
    pub(super) fn read_within(
        &mut self,
        time: Duration,
        from: &Transport,
    ) -> io::Result<Option<usize>> {
        if time.is_zero() {
            return Ok(None);
        }
        Ok(from.read_within(time, self.room())?.inspect(|&count| self.note_read(count)))
    }

    /// Where to read to. It is never empty.
    #[inline]
    pub(super) fn room(&mut self) -> &mut [u8] {
        let (size, was_filled) = (self.buffer.len(), self.end == self.buffer.len());
        if self.start == self.end || was_filled {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if was_filled && (size < COMFORTABLE || self.end > size / 2) {
            self.buffer.resize((2 * size).max(SMALLEST), 0);
        }
        &mut self.buffer[self.end..]
    }

    #[inline]
    pub(super) fn note_read(&mut self, count: usize) {
        self.end += count;
    }
}
