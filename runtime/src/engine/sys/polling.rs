//! The poller elsewhere: `polling` alone, on kqueue, poll(2) or a completion port. Every socket is
//! level-triggered. `unix/epoll.rs` says what each method does.

use std::io;
use std::time::{Duration, Instant};

use polling::PollMode;

use super::os::descriptor::poll;
use super::readiness::{Direction, Event, Interest, Sock, Timeout, add_level};

pub(crate) struct Poller(polling::Poller);

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        polling::Poller::new().map(Self)
    }

    pub(crate) fn add(&self, sock: Sock, key: u64, to: Interest, _edge: bool) -> io::Result<bool> {
        let event = polling::Event::new(key as usize, to.recv, to.send);
        // SAFETY: the table of descriptors deletes each from its pollers before it can be closed.
        let add = || unsafe { add_level(&self.0, sock, event) };
        match add() {
            // `polling` keeps the number of a descriptor that was closed before it could be deleted.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.delete(sock).and_then(|()| add())?;
            }
            added => added?,
        }
        will_be_reported(sock, to)
    }

    pub(crate) fn modify(&self, sock: Sock, key: u64, to: Interest) -> io::Result<bool> {
        let event = polling::Event::new(key as usize, to.recv, to.send);
        self.0.modify_with_mode(sock.as_fd(), event, PollMode::Level)?;
        will_be_reported(sock, to)
    }

    pub(crate) fn delete(&self, sock: Sock) -> io::Result<()> {
        self.0.delete(sock.as_fd())
    }

    /// kqueue and poll(2) know a descriptor by its number, so a closed one is not reported for ever.
    pub(crate) fn clear(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn notify(&self) {
        // It fails only when so many are pending that the wait ends anyway.
        let _ = self.0.notify();
    }
}

/// kqueue refuses to watch a pipe whose reader has gone, with an `EPIPE` that `polling` drops.
fn will_be_reported(sock: Sock, to: Interest) -> io::Result<bool> {
    Ok(!to.send || poll([(sock, Direction::Send)], Some(Duration::ZERO))?.is_none())
}

pub(crate) struct Events(polling::Events);

impl Events {
    pub(crate) fn new() -> Self {
        Self(polling::Events::new())
    }

    /// It is only a hint, which this has no use for.
    pub(crate) fn limit(&mut self, _most: usize) {}

    pub(crate) fn wait(&mut self, poller: &Poller, timeout: Timeout) -> io::Result<()> {
        let time = match timeout {
            Timeout::Zero => Some(Duration::ZERO),
            Timeout::At(deadline) => Some(deadline.saturating_duration_since(Instant::now())),
            Timeout::Never => None,
        };
        // `wait` appends, and each system has a limit on the time. Waking early does no harm.
        self.0.clear();
        poller.0.wait(&mut self.0, time.map(|time| time.min(Duration::from_secs(3600)))).map(drop)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Event> {
        self.0.iter().map(|event| {
            let trouble = event.readable == event.writable;
            let ready =
                Interest { recv: event.readable || trouble, send: event.writable || trouble };
            let repeats_for_urgent_byte = event.is_priority();
            Event { key: event.key as u64, ready, only_data: true, repeats_for_urgent_byte }
        })
    }
}
