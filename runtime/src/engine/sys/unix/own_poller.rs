//! A `polling::Poller` that the child of a fork leaves alone.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;

pub(crate) use polling::Events as OwnEvents;
use polling::Poller;

use super::process::{count_forks, forks};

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
