//! A worker's rare duties: giving memory back, winding down, and listing its tasks.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use log::Level;

use super::fibers::Fibers;
use super::mail::Census;
use super::ready::ReadyDeque;
use super::shared::{Remote, Shared};
use super::shutdown::Hold;
use crate::engine::base::earlier;
use crate::engine::stack::TRIM_PERIOD;
use crate::engine::sys;
use crate::engine::task::{Activity, Role, State};

/// Tasks that outlive the root by this long are named, and again each time that the wait doubles.
const LINGER: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 20;

/// When each duty is next due.
#[derive(Default)]
pub(super) struct Schedule {
    trim_at: Cell<Option<Instant>>,
    /// When this worker learnt that the root had ended, and when it next names who lingers.
    closing: Cell<Option<(Instant, Instant)>>,
}

/// The parts of one worker that the duties need.
pub(super) struct Chores<'a> {
    pub(super) schedule: &'a Schedule,
    pub(super) fibers: &'a Fibers,
    pub(super) ready: &'a ReadyDeque,
    pub(super) remote: &'a Remote,
    pub(super) shared: &'a Shared,
}

impl Chores<'_> {
    /// Does those that are due, and says when the next one is.
    #[inline(always)]
    pub(super) fn run(&self) -> Option<Instant> {
        let trim = self.fibers.wants_trim().then(|| self.trim_if_due());
        earlier(
            trim,
            self.schedule.closing.get().and_then(|times| self.name_lingerers_if_due(times)),
        )
    }

    #[cold]
    fn trim_if_due(&self) -> Instant {
        let (now, trim_at) = (Instant::now(), &self.schedule.trim_at);
        if trim_at.get().is_some_and(|due| due <= now) {
            trim_at.set(None);
            if self.fibers.trim(now, self.remote.counts.alive.get() as usize) {
                self.ready.shrink();
                self.remote.placed.shrink();
                // Headers and fibers are a tenth of a parked task.
                sys::trim_heap();
            }
        }
        let due = trim_at.get().unwrap_or(now + TRIM_PERIOD);
        trim_at.set(Some(due));
        due
    }

    /// Cancels the tasks here and gives up the worker's hold, once. Later ones are cancelled as they start.
    pub(super) fn begin_closing(&self) {
        if self.schedule.closing.get().is_some() {
            return;
        }
        let now = Instant::now();
        self.schedule.closing.set(Some((now, now + LINGER)));
        let mut count = 0;
        let mut own_hold =
            |hold| if hold == Hold::ByWorker { (count += 1, Hold::Early).1 } else { hold };
        self.ready.for_each_local_hold(|hold| *hold = own_hold(*hold));
        for task in self.fibers.roster.all() {
            task.hold.update(&mut own_hold);
            task.header().cancel_for_shutdown();
        }
        self.shared.shutdown.hold_early(count);
        self.shared.release(Hold::Early);
    }

    #[cold]
    fn name_lingerers_if_due(&self, (since, due): (Instant, Instant)) -> Option<Instant> {
        let now = Instant::now();
        if self.shared.shutdown.settled.is_set() {
            return None;
        } else if now < due {
            return Some(due);
        }
        let (mut tasks, waited, clock) =
            (self.fibers.roster.all(), now - since, self.shared.clock.tick());
        tasks.retain(|task| task.header().role != Role::Detached);
        let late = format!("{waited:.1?} after the root ended, and `run` waits");
        let warn = |line: String| self.shared.log.log(Level::Warn, format_args!("{line}"));
        for task in tasks.iter().take(MOST_NAMED) {
            let (header, state) = (task.header(), task.status.activity(clock));
            warn(format!("{header}, spawned at {}, lingers {late}: it {state}", header.spawned_at));
        }
        if tasks.len() > MOST_NAMED {
            warn(format!("{} more tasks linger {late}", tasks.len() - MOST_NAMED));
        }
        if let (0, jobs @ 1..) = (self.remote.index, self.shared.pool.headers().len()) {
            warn(format!("the blocking pool has {jobs} jobs left {late}"));
        }
        self.schedule.closing.set(Some((since, now + waited)));
        Some(now + waited)
    }

    pub(super) fn take_census(&self, census: &Census) {
        let (mut all, mut trace, clock) =
            (Vec::new(), census.trace.lock(), self.shared.clock.tick());
        for task in self.fibers.roster.all() {
            let mut frames = Vec::new();
            if task.status.state() != State::LeftBehind {
                task.visit(&mut || frames = trace());
            }
            all.push((task.header().clone(), task.status.activity(clock), frames));
            census.progress.fetch_add(1, Relaxed);
        }
        let unstarted = self.ready.local_headers().into_iter().chain(self.remote.placed.headers());
        all.extend(unstarted.map(|header| (header, Activity::Unstarted, Vec::new())));
        *census.answer.lock() = Some(all);
    }
}
