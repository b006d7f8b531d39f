//! The waits of one call on a `Green`, which share its timeout.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::settings::Settings;
use crate::engine::base::{Backoff, earlier};
use crate::engine::driver::{Edges, Registration};
use crate::engine::sys::{self, Direction, Sock};
use crate::engine::task::Cause;
use crate::engine::wait;
use crate::engine::worker::current;

pub(super) struct Call<'a> {
    registration: &'a Registration,
    settings: &'a OnceLock<Arc<Settings>>,
    direction: Direction,
    /// It starts at the first wait, so a call that need not wait reads no clock.
    timeout: Option<Instant>,
    has_waited: bool,
    /// There once the socket has proved to count as ready for an error that the call does not take.
    detour: Option<Box<(Option<Edges>, Backoff)>>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(
        registration: &'a Registration,
        settings: &'a OnceLock<Arc<Settings>>,
        direction: Direction,
    ) -> Self {
        Self { registration, settings, direction, timeout: None, has_waited: false, detour: None }
    }

    /// Waits where the caller would most likely have to. It does not fail: the call gets its try.
    #[inline(always)]
    pub(super) fn wait_before_trying(&mut self, edge_ok: bool) -> io::Result<()> {
        if self.may_wait()
            && let Ok(limit) = wait::admit()
        {
            wait::wait_for_one(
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
            return Err(if is_nonblocking { sys::would_block() } else { sys::timed_out() });
        }
        let deadline = earlier(wait::admit_or_refuse()?, self.timeout);
        let Self { registration, direction, .. } = *self;
        if std::mem::replace(&mut self.has_waited, true)
            && sys::has_only_an_error(registration.sock, direction)
        {
            return self.wait_for_change(deadline);
        }
        wait::wait_for_one(registration, direction, edge_ok, deadline)
    }

    /// The same, where what the `Green` wraps now gives another descriptor than it first did.
    #[cold]
    pub(super) fn wait_for_other(&mut self, sock: Sock) -> io::Result<()> {
        if !self.may_wait() {
            return Err(sys::would_block());
        }
        let deadline = earlier(wait::admit_or_refuse()?, self.timeout);
        wait::wait_for_one(&Registration::new(sock), self.direction, false, deadline)
    }

    #[cold]
    fn wait_for_change(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let Some(_close) = self.registration.subscribe(wait::nudger()) else { return Ok(()) };
        // A new poller reports the error once, so the first wait ends at once, and a try follows.
        let new = || Box::new((Edges::new(self.registration.sock, self.direction), Backoff::USUAL));
        match &mut **self.detour.get_or_insert_with(new) {
            (Some(edges), _) => {
                wait::wait_for_one(&edges.registration, Direction::Recv, false, deadline)
                    .map(|()| edges.clear())
            }
            (None, pauses) => {
                let until = earlier(deadline, Some(current::now() + pauses.next()));
                wait::park(Cause::Timer.into(), until, true);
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
        let is_over = self.timeout.is_some_and(|deadline| deadline <= current::now());
        self.timeout = self.timeout.or_else(|| {
            settings.timeout(self.direction).and_then(|time| current::now().checked_add(time))
        });
        !is_over && !settings.nonblocking.load(Relaxed)
    }
}
