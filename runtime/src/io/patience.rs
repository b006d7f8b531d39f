//! The waits of one call on a `Green`, which share its timeout.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::settings::Settings;
use crate::engine::descriptor::{self, Direction, Edges, Registration, Sock};
use crate::engine::{Backoff, Cause, admit, admit_or_refuse, earlier, nudger, park};
use crate::time;

pub(super) struct Patience<'a> {
    registration: &'a Registration,
    settings: &'a OnceLock<Arc<Settings>>,
    direction: Direction,
    /// It starts at the first wait, so a call that need not wait reads no clock.
    timeout: Option<Instant>,
    has_waited: bool,
    /// Set once the socket proves to count as ready all along, for an error queue that the call does not
    /// read. Waits are then for a change, or where the system cannot report one, for a pause.
    detour: Option<Box<(Option<Edges>, Backoff)>>,
}

impl<'a> Patience<'a> {
    #[inline]
    pub(super) fn new(
        registration: &'a Registration,
        settings: &'a OnceLock<Arc<Settings>>,
        direction: Direction,
    ) -> Self {
        Self { registration, settings, direction, timeout: None, has_waited: false, detour: None }
    }

    /// Waits before the first try, which would most likely find nothing. A cancel or a timeout only ends this
    /// wait, so the call still gets that try.
    #[inline(always)]
    pub(super) fn wait_before_trying(&mut self, edge_ok: bool) -> io::Result<()> {
        if self.may_wait()
            && let Ok(limit) = admit()
        {
            descriptor::wait_for_one(
                self.registration,
                self.direction,
                edge_ok,
                earlier(limit, self.timeout),
            )?;
        }
        Ok(())
    }

    /// Waits after a try that would have blocked.
    pub(super) fn wait(&mut self, edge_ok: bool) -> io::Result<()> {
        if !self.may_wait() {
            let is_nonblocking = self.settings.get().is_some_and(|it| it.nonblocking.load(Relaxed));
            return Err(if is_nonblocking {
                descriptor::would_block()
            } else {
                descriptor::timed_out()
            });
        }
        let deadline = earlier(admit_or_refuse()?, self.timeout);
        let Self { registration, direction, .. } = *self;
        if std::mem::replace(&mut self.has_waited, true)
            && descriptor::has_only_an_error(registration.sock, direction)
        {
            return self.wait_for_change(deadline);
        }
        descriptor::wait_for_one(registration, direction, edge_ok, deadline)
    }

    /// As `wait`, if the value inside the `Green` now gives another descriptor than it did at first.
    #[cold]
    pub(super) fn wait_for_other(&mut self, sock: Sock) -> io::Result<()> {
        if !self.may_wait() {
            return Err(descriptor::would_block());
        }
        let deadline = earlier(admit_or_refuse()?, self.timeout);
        descriptor::wait_for_one(&Registration::new(sock), self.direction, false, deadline)
    }

    #[cold]
    fn wait_for_change(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let Some(_close) = self.registration.subscribe(nudger()) else { return Ok(()) };
        // A new poller reports the error once, so the first wait ends at once, and a try follows.
        let new = || Box::new((Edges::new(self.registration.sock, self.direction), Backoff::USUAL));
        match &mut **self.detour.get_or_insert_with(new) {
            (Some(edges), _) => {
                descriptor::wait_for_one(&edges.registration, Direction::Recv, false, deadline)
                    .map(|()| edges.clear())
            }
            (None, pauses) => {
                let until = earlier(deadline, Some(time::now() + pauses.next()));
                park(Cause::Timer.into(), until, true);
                Ok(())
            }
        }
    }

    /// Says whether the `Green`'s settings allow a wait, and starts the timeout.
    #[inline]
    fn may_wait(&mut self) -> bool {
        self.settings.get().is_none_or(|settings| self.may_wait_with(settings))
    }

    fn may_wait_with(&mut self, settings: &Settings) -> bool {
        let is_over = self.timeout.is_some_and(|deadline| deadline <= time::now());
        self.timeout = self.timeout.or_else(|| {
            settings.timeout(self.direction).and_then(|time| time::now().checked_add(time))
        });
        !is_over && !settings.nonblocking.load(Relaxed)
    }
}
