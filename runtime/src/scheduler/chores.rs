//! A worker's rare duties: giving memory back after a burst, and winding down.

use std::cell::Cell;
use std::time::{Duration, Instant};

use log::warn;

use super::gather::earlier;
use super::worker::Worker;
use crate::stack::TRIM_PERIOD;

/// Tasks that outlive the root by this long are named, and again each time that the wait doubles.
const LINGER: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 20;

#[derive(Default)]
pub(super) struct Chores {
    trim_at: Cell<Option<Instant>>,
    /// When this worker learnt that the root had ended, and when it next names who lingers.
    closing: Cell<Option<(Instant, Instant)>>,
}

impl Worker {
    /// Does the chores that are due, and says when the next one is.
    #[inline(always)]
    pub(super) fn do_chores(&self) -> Option<Instant> {
        let wants_trim = self.spares.want_trim();
        if !wants_trim && self.chores.closing.get().is_none() {
            return None;
        }
        self.do_due_chores(wants_trim)
    }

    #[cold]
    fn do_due_chores(&self, wants_trim: bool) -> Option<Instant> {
        let now = Instant::now();
        earlier(wants_trim.then(|| self.trim_if_due(now)), self.name_lingerers_if_due(now))
    }

    fn trim_if_due(&self, now: Instant) -> Instant {
        if self.chores.trim_at.get().is_some_and(|due| due <= now) {
            self.chores.trim_at.set(None);
            self.trim_spares(now);
        }
        let due = self.chores.trim_at.get().unwrap_or(now + TRIM_PERIOD);
        self.chores.trim_at.set(Some(due));
        due
    }

    /// Winds the runtime down, at the end of the root. The tasks here learn of it before they next run.
    pub(crate) fn close_runtime(&self) {
        self.team.close();
        self.begin_closing();
    }

    /// Cancels the tasks here, once. Those that start later are cancelled as they start.
    pub(super) fn begin_closing(&self) {
        if self.chores.closing.get().is_none() {
            let now = Instant::now();
            self.chores.closing.set(Some((now, now + LINGER)));
            self.started().iter().for_each(|task| task.header().cancel_for_shutdown());
        }
    }

    /// Says whether this worker is done. From then on, no task can be placed on it.
    #[inline]
    pub(super) fn try_retire(&self) -> bool {
        self.chores.closing.get().is_some()
            && self.member.alive.get() == 0
            // The first worker stays for whatever the others and the pool still spawn.
            && (self.member.index > 0 || self.team.only_first_is_left())
            && self.member.placed.close_if_empty()
    }

    fn name_lingerers_if_due(&self, now: Instant) -> Option<Instant> {
        let (since, due) = self.chores.closing.get()?;
        if now < due {
            return Some(due);
        }
        let (tasks, waited) = (self.started(), now - since);
        let late = format_args!("{waited:.1?} after the root ended, and `run` waits");
        for task in tasks.iter().take(MOST_NAMED) {
            let (header, state) = (task.header(), task.status.activity(self.team.clock()));
            warn!("{header}, spawned at {}, lingers {late}: it {state}", header.spawned_at);
        }
        if tasks.len() > MOST_NAMED {
            warn!("{} more tasks linger {late}", tasks.len() - MOST_NAMED);
        }
        if self.member.index == 0 && self.team.pool_jobs() > 0 {
            warn!("the blocking pool has {} jobs left {late}", self.team.pool_jobs());
        }
        self.chores.closing.set(Some((since, now + waited)));
        Some(now + waited)
    }
}
