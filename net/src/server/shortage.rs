//! Backs off while descriptors, stacks or memory are used up.

use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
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
    last_failure: Option<Instant>,
}

impl Shortage {
    pub(super) fn new(what: &'static str) -> Self {
        Self { what, last_failure: None }
    }

    /// Waits until another try is worthwhile: a connection has ended, or a pause has passed.
    pub(super) fn back_off(&mut self, error: &io::Error, roster: &Roster) -> Result<(), Cancelled> {
        let (now, open) = (time::now(), roster.len());
        if self.last_failure.replace(now).is_none_or(|last| now - last >= CALM) {
            let advice = match Errno::from_io_error(error) {
                Some(Errno::MFILE) => sys::DESCRIPTOR_ADVICE,
                _ => "",
            };
            log::warn!("{}: {error}{advice}; new clients wait, with {open} connected", self.what);
        }
        with_timeout(PAUSE, || roster.wait_for_fewer_than(open)).or_else(|_| checkpoint())
    }
}
