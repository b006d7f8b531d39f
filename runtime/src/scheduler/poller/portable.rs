//! Waiting with `polling`'s own `wait`, on kqueue, poll(2) or epoll. Every socket is level-triggered.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use polling::PollMode;

use super::{Event, Interest, Patience};
use crate::scheduler::mailbox::Bell;
use crate::scheduler::parker::time_left;

/// The side of a poller that any thread may use.
pub(crate) struct Registry {
    pub(super) poller: polling::Poller,
}

impl Registry {
    #[allow(unsafe_code)]
    pub(super) fn insert(
        &self,
        sock: BorrowedFd<'_>,
        key: usize,
        to: Interest,
        _edge: bool,
    ) -> io::Result<()> {
        let event = polling::Event::new(key, to.recv, to.send);
        // SAFETY: owners and guests (see `source`) delete their descriptors before those can be closed.
        unsafe { self.poller.add_with_mode(&sock, event, PollMode::Level) }
    }

    pub(super) fn update(&self, sock: BorrowedFd<'_>, key: usize, to: Interest) -> io::Result<()> {
        let event = polling::Event::new(key, to.recv, to.send);
        self.poller.modify_with_mode(sock, event, PollMode::Level)
    }
}

impl Bell for Registry {
    fn sound(&self) {
        // It fails only when so many are pending that the wait ends anyway.
        let _ = self.poller.notify();
    }
}

pub(crate) struct Poller {
    registry: Arc<Registry>,
    events: polling::Events,
}

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        let registry = Arc::new(Registry { poller: polling::Poller::new()? });
        Ok(Self { registry, events: polling::Events::new() })
    }

    pub(in crate::scheduler) fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    pub(in crate::scheduler) fn wait(&mut self, patience: Patience) -> io::Result<()> {
        let timeout = match patience {
            Patience::None => Some(Duration::ZERO),
            Patience::Until(deadline) => Some(time_left(deadline)),
            Patience::Endless => None,
        };
        // `wait` appends.
        self.events.clear();
        self.registry.poller.wait(&mut self.events, timeout).map(drop)
    }

    pub(in crate::scheduler) fn events(&self) -> impl Iterator<Item = Event> {
        self.events.iter().map(|event| {
            let trouble = event.readable == event.writable;
            let ready =
                Interest { recv: event.readable || trouble, send: event.writable || trouble };
            Event { key: event.key, ready, only_data: true }
        })
    }
}
