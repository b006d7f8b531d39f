//! Waiting for a socket to change, where it counts as ready all along.
//!
//! While a socket's error queue is not empty, every level-triggered wait ends at once. So the socket
//! goes, edge-triggered, into a poller of its own, and the wait is for that.

use std::time::Duration;

use polling::{Event, Events, PollMode, Poller};

use super::table::Registration;
use crate::engine::sys::{self, Direction, Sock};

pub(crate) struct Edges {
    /// Readable after each change. It comes first, so that it is dropped before the poller closes.
    pub(crate) registration: Registration,
    poller: Poller,
}

impl Edges {
    /// Gives `None` if the system has no such poller, or no descriptor to spare.
    pub(crate) fn new(sock: Sock, direction: Direction) -> Option<Self> {
        let poller = Poller::new().ok()?;
        let event = Event::new(0, direction == Direction::Recv, direction == Direction::Send);
        #[allow(unsafe_code)]
        // SAFETY: the poller lasts for one call on the socket, whose number stays taken meanwhile.
        unsafe { poller.add_with_mode(&sock.as_fd(), event, PollMode::Edge) }.ok()?;
        Some(Self { registration: Registration::new(sys::poller_sock(&poller)?), poller })
    }

    /// Forgets the changes so far. The caller must try the socket after this, before it waits.
    pub(crate) fn clear(&self) {
        let _ = self.poller.wait(&mut Events::new(), Some(Duration::ZERO));
    }
}
