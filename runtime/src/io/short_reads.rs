//! What a short read says about a stream.
//!
//! Usually it has emptied the stream, so the next read may as well wait first. That is wrong under
//! `SO_RCVLOWAT`, where a wait goes on although a read would get bytes. It is also wrong on Windows,
//! where a wait goes on after the socket's own shutdown.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use crate::engine::descriptor::{self, Sock};

/// Nobody has asked the socket for its low-water mark yet.
const UNCHECKED: u8 = 0;
const CHECKED: u8 = 1;
/// A short read even proves that it is empty, so it may be edge-triggered.
const TRUSTED: u8 = 2;
/// It has a low-water mark, or others have the descriptor and may set one.
const UNRELIABLE: u8 = 3;

#[derive(Default)]
pub(super) struct ShortReads {
    meaning: AtomicU8,
    last_was_short: AtomicBool,
}

impl ShortReads {
    pub(super) fn trust(&self) {
        self.meaning.store(TRUSTED, Relaxed);
    }

    /// Notes that others have the descriptor. A task that is already waiting may go on doing so, since the
    /// stream was really empty when it began.
    #[inline]
    pub(super) fn note_lent(&self) {
        self.meaning.store(UNRELIABLE, Relaxed);
    }

    #[inline]
    pub(super) fn is_trusted(&self) -> bool {
        self.meaning.load(Relaxed) == TRUSTED
    }

    /// Says whether a read of `len` bytes from `sock` should wait before it tries. After that wait, the
    /// stream no longer counts as empty.
    #[inline]
    pub(super) fn begin_read(&self, sock: Sock, len: usize) -> bool {
        let last_was_short = self.last_was_short.load(Relaxed);
        self.last_was_short.store(false, Relaxed);
        descriptor::POLLS_SEE_SHUTDOWN
            && len > 0
            && last_was_short
            && (self.is_trusted() || self.check(sock))
    }

    /// Notes the result of one try to read `len` bytes, and gives it back.
    #[inline]
    pub(super) fn note_read(
        &self,
        sock: Sock,
        len: usize,
        result: io::Result<usize>,
    ) -> io::Result<usize> {
        let is_short = matches!(result, Ok(read) if 0 < read && read < len);
        let would_block =
            || result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if self.is_trusted() && (is_short || would_block()) {
            descriptor::note_empty(sock);
        }
        self.last_was_short.store(is_short, Relaxed);
        result
    }

    fn check(&self, sock: Sock) -> bool {
        if self.meaning.load(Relaxed) == UNCHECKED {
            self.meaning.fetch_max(
                if descriptor::has_low_water_mark(sock) { UNRELIABLE } else { CHECKED },
                Relaxed,
            );
        }
        self.meaning.load(Relaxed) != UNRELIABLE
    }
}
