//! The seam between a worker and the system's poller.
//!
//! On Linux, sockets join and are waited for with epoll's own calls, which saves two to four system
//! calls for each wait. Elsewhere `polling` does both.

#[cfg_attr(
    all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))),
    path = "epoll.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend)))),
    path = "portable.rs"
)]
mod waiting;

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Instant;

pub(crate) use self::waiting::{Poller, Registry};

/// How long to wait for an event. The wait may end sooner.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    None,
    Until(Instant),
    Endless,
}

/// The directions that a socket is watched in, or is ready in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Interest {
    pub(super) recv: bool,
    pub(super) send: bool,
}

impl Interest {
    pub(super) fn any(self) -> bool {
        self.recv || self.send
    }
}

/// A hang-up or an error counts as ready both ways, since it may come with neither.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub(super) key: usize,
    pub(super) ready: Interest,
    /// There is no hang-up, error or urgent data. It is known only for an edge-triggered socket.
    pub(super) only_data: bool,
}

// A number may have been closed by another thread, which deleted it from the poller first. The system
// then finds no such entry: only this poller's worker adds them, and it knows when a number is reused.
#[allow(unsafe_code)]
impl Registry {
    /// Watches `sock`, edge-triggered if `edge` allows that and it is quicker here. Its owner must
    /// delete it before closing it.
    pub(super) fn add(&self, sock: RawFd, key: usize, to: Interest, edge: bool) -> io::Result<()> {
        // SAFETY: the caller is about to wait for it, and so keeps it open.
        self.insert(unsafe { BorrowedFd::borrow_raw(sock) }, key, to, edge)
    }

    /// Leaves `sock` level-triggered.
    pub(super) fn modify(&self, sock: RawFd, key: usize, to: Interest) -> io::Result<()> {
        // SAFETY: the number is only looked up among this poller's entries.
        self.update(unsafe { BorrowedFd::borrow_raw(sock) }, key, to)
    }

    /// Stops watching `sock`, if it is watched.
    pub(super) fn delete(&self, sock: RawFd) {
        // SAFETY: as in `modify`.
        let _ = self.poller.delete(unsafe { BorrowedFd::borrow_raw(sock) });
    }
}
