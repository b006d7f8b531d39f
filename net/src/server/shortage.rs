//! Sees descriptors run short, and backs off while they, stacks or memory are used up.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use withy_runtime::internal::log;
use withy_runtime::{Cancelled, checkpoint, time, with_timeout};

use super::roster::Roster;
use crate::sys;

/// The longest wait between tries, for when something other than a connection frees the resource.
const PAUSE: Duration = Duration::from_millis(100);

/// Under overload, failures and successes alternate. Only this long without a failure ends a
/// shortage, and lets the next one be logged.
const CALM: Duration = Duration::from_secs(60);

pub(super) struct Shortage {
    what: &'static str,
    last_failure: Mutex<Option<Instant>>,
}

impl Shortage {
    pub(super) fn new(what: &'static str) -> Self {
        Self { what, last_failure: Mutex::new(None) }
    }

    /// Waits until another try is worthwhile: a connection has ended, or a pause has passed.
    pub(super) fn back_off(&self, error: &io::Error, roster: &Roster) -> Result<(), Cancelled> {
        let (now, open) = (time::now(), roster.len());
        let last = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner).replace(now);
        if last.is_none_or(|last| now - last >= CALM) {
            let advice = match Errno::from_io_error(error) {
                Some(Errno::MFILE) => sys::DESCRIPTOR_ADVICE,
                _ => "",
            };
            log::warn!("{}: {error}{advice}; new clients wait, with {open} connected", self.what);
        }
        with_timeout(PAUSE, || roster.wait_for_fewer_than(open)).or_else(|_| checkpoint())
    }
}

/// The last eighth of the process's descriptors, which idle connections leave for handlers and new clients.
///
/// A new descriptor has the lowest free number, so one in the reserve shows that all below it are taken.
pub(super) struct Reserve {
    limit: u64,
}

impl Reserve {
    pub(super) fn new() -> Self {
        Self { limit: sys::descriptor_limit() }
    }

    pub(super) fn includes(&mut self, number: u64) -> bool {
        let includes = |Self { limit }: &Self| number >= limit - limit / 8;
        // The limit may have been raised since it was read.
        includes(self) && {
            *self = Self::new();
            includes(self)
        }
    }

    /// How many idle connections to close at a time. With one for each client, the reserve would fill up.
    pub(super) fn batch(&self) -> usize {
        (self.limit / 32).clamp(4, 256) as usize
    }
}
