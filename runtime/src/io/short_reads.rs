//! What a short read says about a stream.
//!
//! Usually it has emptied the stream, so the next read may as well wait first. That is wrong under
//! `SO_RCVLOWAT`, with which a wait outlasts bytes that a read would take, and where a wait
//! outlasts the socket's own shutdown.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use crate::engine::sys::{self, Sock};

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

    /// A task that is waiting needs no telling: it found the stream empty while that could be trusted.
    #[inline]
    pub(super) fn note_lent(&self) {
        self.meaning.store(UNRELIABLE, Relaxed);
    }

    #[inline]
    pub(super) fn is_trusted(&self) -> bool {
        self.meaning.load(Relaxed) == TRUSTED
    }

    #[inline]
    pub(super) fn note_read(&self, is_short: bool) {
        self.last_was_short.store(is_short, Relaxed);
    }

    /// Whether the next read of `sock` should wait before it tries.
    #[inline]
    pub(super) fn is_drained(&self, sock: Sock) -> bool {
        sys::POLLS_SEE_SHUTDOWN
            && self.last_was_short.load(Relaxed)
            && (self.is_trusted() || self.check(sock))
    }

    fn check(&self, sock: Sock) -> bool {
        if self.meaning.load(Relaxed) == UNCHECKED {
            self.meaning.fetch_max(
                if sys::has_low_water_mark(sock) { UNRELIABLE } else { CHECKED },
                Relaxed,
            );
        }
        self.meaning.load(Relaxed) != UNRELIABLE
    }
}
