//! One receive or send, as io_uring takes it.

use std::cell::Cell;
use std::io;
use std::marker::PhantomData;

use super::readiness::{Direction, Sock};

/// A `recv` or a `send` that neither blocks nor raises a signal, and then its outcome.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has a ring"))]
pub(crate) struct Transfer<'a> {
    pub(super) sock: Sock,
    pub(super) direction: Direction,
    pub(super) bytes: *mut [u8],
    /// A count of bytes, or an error's number negated. `None` while the call has not been made.
    pub(super) outcome: Cell<Option<i32>>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Transfer<'a> {
    #[inline]
    pub(crate) fn recv(sock: Sock, buffer: &'a mut [u8]) -> Self {
        Self::new(sock, Direction::Recv, buffer)
    }

    #[inline]
    pub(crate) fn send(sock: Sock, bytes: &'a [u8]) -> Self {
        Self::new(sock, Direction::Send, std::ptr::from_ref(bytes).cast_mut())
    }

    #[inline]
    fn new(sock: Sock, direction: Direction, bytes: *mut [u8]) -> Self {
        Self { sock, direction, bytes, outcome: Cell::new(None), borrow: PhantomData }
    }

    /// `None` if the call has not been made.
    #[inline]
    pub(crate) fn result(self) -> Option<io::Result<usize>> {
        let outcome = self.outcome.get()?;
        Some(usize::try_from(outcome).map_err(|_| io::Error::from_raw_os_error(-outcome)))
    }
}
