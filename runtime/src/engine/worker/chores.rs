//! A worker's rare duties: giving memory back, publishing its counts, and winding down.

use std::cell::Cell;
use std::time::{Duration, Instant};

use log::Level;

use super::run::Worker;
use super::shutdown::Hold;
use crate::engine::base::earlier;
use crate::engine::stack::TRIM_PERIOD;
use crate::engine::task::Role;

/// Tasks that outlive the root by this long are named, and again each time that the wait doubles.
const GRACE: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 20;

/// When each duty is next due.
#[derive(Default)]
pub(super) struct Chores {
    trim_at: Cell<Option<Instant>>,
    /// When this worker learnt that the root had ended, and when it next names the tasks that are left.
    closing: Cell<Option<(Instant, Instant)>>,
}

impl Worker {
    /// Does the duties that are due, and says when the next one is.
    #[inline(always)]
    pub(super) fn do_chores(&self) -> Option<Instant> {
        let trim = self.stacks.wants_trim().then(|| self.trim_if_due());
        earlier(
            earlier(trim, self.sweep_if_due()),
            self.chores.closing.get().and_then(|times| self.name_stragglers_if_due(times)),
        )
    }

    #[cold]
    fn trim_if_due(&self) -> Instant {
        let (now, trim_at) = (Instant::now(), &self.chores.trim_at);
        let due = match trim_at.get() {
            None => now + TRIM_PERIOD,
            Some(due) if now < due => due,
            Some(_) => now + self.trim_stacks(now),
        };
        trim_at.set(Some(due));
        due
    }

    /// Brings the counts that `Handle::metrics` reads up to date.
    #[inline]
    pub(crate) fn publish_counts(&self) {
        let counts = &self.remote.counts;
        counts.ready.set(self.ready.len() as u64);
        counts.recv_wait.set(self.driver.recv_wait.len() as u64);
        counts.send_wait.set(self.driver.send_wait.len() as u64);
        counts.timers.set(self.timers.len() as u64);
    }

    /// Cancels this worker's tasks, once. Later ones are cancelled as they start.
    ///
    /// The worker also gives up its hold on the runtime, after giving one to each task that relied on it.
    pub(super) fn begin_closing(&self) {
        if self.chores.closing.get().is_some() {
            return;
        }
        let now = Instant::now();
        self.chores.closing.set(Some((now, now + GRACE)));
        let mut new_holds = 0;
        let mut own_hold = |hold| {
            new_holds += usize::from(hold == Hold::ByWorker);
            if hold == Hold::ByWorker { Hold::Early } else { hold }
        };
        self.ready.for_each_local_hold(|hold| *hold = own_hold(*hold));
        for task in self.tasks.all() {
            task.hold.update(&mut own_hold);
            task.header().cancel_for_shutdown();
        }
        self.shared.shutdown.hold_early(new_holds);
        self.shared.release(Hold::Early);
    }

    #[cold]
    fn name_stragglers_if_due(&self, (since, due): (Instant, Instant)) -> Option<Instant> {
        let now = Instant::now();
        if self.shared.shutdown.settled.is_set() {
            return None;
        } else if now < due {
            return Some(due);
        }
        let (mut tasks, waited, clock) = (self.tasks.all(), now - since, self.shared.clock.tick());
        tasks.retain(|task| task.header().role != Role::Detached);
        let late = format!("{waited:.1?} after the root ended, and `run` waits");
        let warn = |line: String| self.shared.log.log(Level::Warn, format_args!("{line}"));
        for task in tasks.iter().take(MOST_NAMED) {
            let (header, state) = (task.header(), task.status.activity(clock));
            warn(format!(
                "{header}, spawned at {}, is still there {late}: it {state}",
                header.spawned_at
            ));
        }
        if tasks.len() > MOST_NAMED {
            warn(format!("{} more tasks are still there {late}", tasks.len() - MOST_NAMED));
        }
        if let (0, jobs @ 1..) = (self.remote.index, self.shared.pool.headers().len()) {
            warn(format!("the blocking pool has {jobs} jobs left {late}"));
        }
        self.chores.closing.set(Some((since, now + waited)));
        Some(now + waited)
    }
}
