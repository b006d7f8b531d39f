//! What all pollers share: the plain values that they take and give.

use std::io;
use std::time::Instant;

/// The number of a socket or of any other descriptor. It owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sock(pub(crate) u32);

impl Sock {
    /// Its place in a table. Systems give out the lowest free numbers, so such a table is dense.
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a descriptor is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// Something to receive, read or accept.
    Recv,
    /// Room to send, or the end of a connect.
    Send,
}

/// The directions that a socket is watched in, or is ready in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interest {
    pub(crate) recv: bool,
    pub(crate) send: bool,
}

impl Interest {
    pub(crate) fn any(self) -> bool {
        self.recv || self.send
    }
}

/// A report of the poller's. A hang-up or an error counts as ready both ways.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub(crate) key: u64,
    pub(crate) ready: Interest,
    /// There is no hang-up, error or urgent data. It is known only for an edge-triggered socket.
    pub(crate) only_data: bool,
    /// The poller counts TCP's urgent byte as input, and will report it until it is taken.
    pub(crate) repeats_for_urgent_byte: bool,
}

/// How long to wait for an event. The wait may end sooner.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timeout {
    Zero,
    At(Instant),
    Never,
}

/// Has `poller` watch `sock`, level-triggered. A failure leaves nothing behind.
///
/// # Safety
///
/// The caller must delete `sock` from the poller before it is closed.
pub(super) unsafe fn add_level(
    poller: &polling::Poller,
    sock: Sock,
    event: polling::Event,
) -> io::Result<()> {
    // SAFETY: the caller's promise.
    let added = unsafe { poller.add_with_mode(&sock.as_fd(), event, polling::PollMode::Level) };
    // On kqueue, `polling` notes the number before it asks the kernel, and would refuse its next file.
    if added.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists) {
        let _ = poller.delete(sock.as_fd());
    }
    added
}
