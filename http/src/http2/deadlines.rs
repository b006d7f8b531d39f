//! A connection's deadlines: for a client that takes nothing, and for one that has no requests.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use h2::Reason;
use withy_net::internal::IDLE_AFTER;
use withy_runtime::future::sleep_until;

use super::{ALWAYS_ALLOWED, Driver, Stop};

/// How long a client with no requests gets to acknowledge a GOAWAY.
const FAREWELL: Duration = Duration::from_secs(1);

impl Driver<'_, '_> {
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        if !self.is_busy() {
            return self.idle_deadline().into_iter().chain(self.rest_at()).min();
        }
        let statuses = || self.open.iter().map(|it| &it.status);
        let waits = statuses().filter_map(|it| Some(it.stall?.0));
        let oldest_waiting = self.waiting.front().map(|it| it.since);
        let waits = waits.chain(self.session.progress.blocked_since()).chain(oldest_waiting).min();
        let discards = statuses().filter_map(|it| it.discard_until);
        discards
            .chain(waits.and_then(|since| self.patience_ends(since)))
            .chain(self.shed_at())
            .min()
    }

    /// When to bring the connection back within its budget. Handlers that were at work together can take it past
    /// that, which is borne only for as long as the client reads.
    fn shed_at(&self) -> Option<Instant> {
        if self.is_within_budget() {
            return None;
        }
        let latest = self.open.iter().filter_map(|it| Some(it.status.stall?.0)).max()?;
        latest.max(self.session.progress.taken_at()).checked_add(self.site.limits.head_timeout)
    }

    /// When a wait for the client that began at `since` is too long.
    fn patience_ends(&self, since: Instant) -> Option<Instant> {
        since.max(self.session.progress.taken_at()).checked_add(self.site.limits.idle_timeout)
    }

    fn idle_deadline(&self) -> Option<Instant> {
        match self.goodbye_at {
            Some(at) => Some(at.max(self.session.busy_at) + FAREWELL),
            None => self.patience_ends(self.session.busy_at),
        }
    }

    /// When a connection with no requests gives up its task.
    fn rest_at(&self) -> Option<Instant> {
        self.goodbye_at.is_none().then(|| self.began_at.max(self.session.busy_at) + IDLE_AFTER)
    }

    pub(super) fn meet_deadline(&mut self, now: Instant) -> Option<Stop> {
        self.session.progress.look(now);
        let is_past = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        if !self.is_busy() {
            match (is_past(self.idle_deadline()), self.goodbye_at) {
                (true, Some(_)) => return Some(Stop::Closed),
                (true, None) => self.say_goodbye(),
                (false, _) => {
                    return is_past(self.rest_at()).then(|| Stop::Idle(self.idle_deadline()));
                }
            }
            return None;
        }
        self.tend_streams(now, true);
        if is_past(self.shed_at()) {
            let stalled = self.open.iter().filter(|it| it.status.stall.is_some());
            stalled.skip(ALWAYS_ALLOWED).for_each(|it| it.stream.give_up());
            return None;
        }
        let has_stalled =
            |since: Option<Instant>| is_past(since.and_then(|it| self.patience_ends(it)));
        let stalled: Vec<_> = self
            .open
            .iter()
            .filter(|it| has_stalled(it.status.stall.map(|stall| stall.0)))
            .collect();
        let is_all =
            !stalled.is_empty() && self.waiting.is_empty() && stalled.len() == self.open.len();
        if is_all || has_stalled(self.session.progress.blocked_since()) {
            return Some(Stop::Stalled);
        }
        stalled.iter().for_each(|it| it.stream.give_up());
        // If that has made no room, the requests that have waited for too long may be sent again.
        let overdue =
            self.waiting.iter().take_while(|it| stalled.is_empty() && has_stalled(Some(it.since)));
        for mut refused in self.waiting.drain(..overdue.count()) {
            refused.respond.send_reset(Reason::REFUSED_STREAM);
        }
        None
    }

    pub(super) fn poll_alarm(
        &mut self,
        context: &mut Context<'_>,
        now: Instant,
        deadline: Instant,
    ) -> Poll<()> {
        if self.alarm.as_ref().is_some_and(|(set_for, _)| now < *set_for && *set_for <= deadline) {
            return Poll::Pending;
        }
        let (_, alarm) = self.alarm.insert((deadline, sleep_until(deadline)));
        Pin::new(alarm).poll(context)
    }
}
