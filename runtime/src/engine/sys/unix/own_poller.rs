//! A `polling::Poller` that the child of a fork leaves alone.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;

pub(crate) use polling::Events as OwnEvents;
use polling::{Event, Poller};
use rustix::fs::FileType;

use super::descriptor::is_always_ready;
use super::process::{count_forks, forks};
use crate::engine::sys::readiness::{Sock, add_level};

/// A child shares its parent's epoll set, and dropping a `Poller` removes entries from that. So a child
/// leaks the one that it has inherited.
pub(crate) struct OwnPoller {
    poller: ManuallyDrop<Poller>,
    forks: u32,
}

impl OwnPoller {
    pub(crate) fn new() -> io::Result<Self> {
        count_forks();
        Ok(Self { poller: ManuallyDrop::new(Poller::new()?), forks: forks() })
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.forks != forks()
    }

    /// Watches `sock`, level-triggered. Gives false, and does not watch it, if it is always ready.
    ///
    /// # Safety
    ///
    /// It must be deleted before it is closed, unless the poller is dropped first.
    pub(crate) unsafe fn watch(&mut self, sock: Sock, request: Event) -> io::Result<bool> {
        // kqueue takes a regular file, but does not report it as readable at its end.
        let is_regular = |it: rustix::fs::Stat| FileType::from_raw_mode(it.st_mode).is_file();
        if !cfg!(target_os = "linux") && rustix::fs::fstat(sock.as_fd()).is_ok_and(is_regular) {
            return Ok(false);
        }
        // SAFETY: the caller's promise.
        match unsafe { add_level(&self.poller, sock, request) } {
            Err(error) if is_always_ready(&error) => Ok(false),
            added => added.map(|()| true),
        }
    }
}

impl Deref for OwnPoller {
    type Target = Poller;

    fn deref(&self) -> &Poller {
        &self.poller
    }
}

impl Drop for OwnPoller {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.poller) };
        }
    }
}
