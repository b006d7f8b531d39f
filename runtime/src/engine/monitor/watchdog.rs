//! The thread that names a task which holds its worker, and tasks that all wait on each other.
//!
//! It samples each worker's count of switches, so the workers pay nothing for it. It also keeps the
//! runtime's coarse clock, and times the hand-offs. While every worker sleeps, it does too.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{io, thread};

use log::Level;

use super::dump::Dump;
use super::runaways::{self, Runaways};
use super::short_stalls::ShortStalls;
use crate::engine::base::LeanArc;
use crate::engine::task::{Activity, Header, Origin, Status};
use crate::engine::virtual_threads::HandOff;
use crate::engine::worker::{Remote, Seat, Shared};

const LONGEST_TICK: Duration = Duration::from_millis(50);
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// How often one stall is reported: each time that its length has grown fourfold.
const REPORTS_OF_A_STALL: u32 = 3;

/// Dropping it ends the thread.
pub(crate) struct Watchdog {
    runtime: Arc<Shared>,
    stop: Arc<AtomicBool>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Watchdog {
    /// Starts one, unless it would have nothing to do. A turn that is longer than `limit` gets a warning.
    pub(crate) fn start(
        runtime: &Arc<Shared>,
        workers: &[Seat],
        limit: Option<Duration>,
    ) -> io::Result<Option<Self>> {
        let hand_off = HandOff::new(runtime, workers);
        if limit.is_none() && hand_off.is_none() {
            return Ok(None);
        }
        let stop = Arc::new(AtomicBool::new(false));
        let watch = Watch::new(runtime.clone(), limit.unwrap_or(Duration::MAX), hand_off);
        let (builder, stopped) = (thread::Builder::new(), stop.clone());
        let thread =
            builder.name("withy-watchdog".to_owned()).spawn(move || watch.run(&stopped))?;
        runtime.clock.has_watchdog.store(true, SeqCst);
        Ok(Some(Self { runtime: runtime.clone(), stop, thread: Some(thread) }))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        self.runtime.clock.watchdog.nudge();
        drop(self.thread.take().map(thread::JoinHandle::join));
    }
}

struct Watch {
    runtime: Arc<Shared>,
    limit: Duration,
    turns: Vec<Turn>,
    hand_off: Option<HandOff>,
    /// How many stalls each place of spawning has had.
    stalls: HashMap<Origin, u64>,
    short_stalls: ShortStalls,
    runaways: Runaways,
    /// How often those have added up to a warning.
    sums_of_stalls: u64,
    /// How long all must be still before that is reported. It grows with each report, as a program that
    /// plain threads feed may be still again and again.
    stillness: Duration,
    /// The sum of the switches when stillness was last examined.
    examined: u64,
}

/// What a worker has been doing since some tick.
#[derive(Clone)]
struct Turn {
    switches: u64,
    since: Instant,
    reports: u32,
}

impl Watch {
    fn new(runtime: Arc<Shared>, limit: Duration, hand_off: Option<HandOff>) -> Self {
        let workers = runtime.workers.len();
        Self {
            runtime,
            limit,
            turns: vec![Turn { switches: 0, since: Instant::now(), reports: 0 }; workers],
            hand_off,
            stalls: HashMap::new(),
            short_stalls: ShortStalls::new(workers, limit),
            runaways: Runaways::new(limit),
            sums_of_stalls: 0,
            stillness: limit.saturating_mul(4),
            examined: 0,
        }
    }

    fn run(mut self, stop: &AtomicBool) {
        let runtime = self.runtime.clone();
        let tick = (self.limit / 4).clamp(SHORTEST_TICK, LONGEST_TICK);
        let park = |time| runtime.clock.watchdog.park(Instant::now().checked_add(time));
        let switches = || runtime.workers.iter().map(|it| it.counts.switches.get()).sum::<u64>();
        let all_asleep = || runtime.workers.iter().all(|worker| worker.is_asleep());
        while !stop.load(SeqCst) {
            let before = switches();
            let tick = tick.min(self.short_stalls.tick(&runtime));
            park(self.hand_off.as_ref().map_or(tick, |it| it.period().min(tick)));
            runtime.clock.tick();
            runtime.workers.iter().for_each(|worker| self.check_turn(worker));
            self.runaways.sample(&runtime);
            if switches() != before
                || stop.load(SeqCst)
                || !runtime.clock.watchdog_may_park(all_asleep)
            {
                continue;
            }
            if runtime.workers.iter().any(|worker| worker.counts.away.get() > 0) {
                park(runaways::PERIOD);
            } else if self.examined == before || self.may_get_on() {
                park(Duration::MAX);
            } else {
                let parked_at = Instant::now();
                park(self.stillness);
                if switches() == before && parked_at.elapsed() >= self.stillness {
                    self.examined = before;
                    self.report_stillness();
                }
            }
            // The nudge that ended the park may have been a task's, whose turn cannot wait for a tick.
            runtime.workers.iter().for_each(|worker| self.check_turn(worker));
        }
    }

    /// The one place that measures how long a worker's present turn has lasted.
    fn check_turn(&mut self, worker: &Remote) {
        let (turn, switches, now) =
            (&mut self.turns[worker.index], worker.counts.switches.get(), Instant::now());
        if switches != turn.switches || worker.is_asleep() {
            *turn = Turn { switches, since: now, reports: 0 };
        }
        let held = now - turn.since;
        if let Some(hand_off) = &mut self.hand_off {
            hand_off.check(worker, switches, held);
        }
        if let Some((stalled, within)) = self.short_stalls.note(worker, held) {
            self.sums_of_stalls += 1;
            if self.sums_of_stalls.is_power_of_two() {
                self.runtime.log.log(Level::Warn, format_args!(
                    "worker {} has spent {stalled:.2?} of the last {within:.2?} in turns of 10 ms or more, \
                     which stall the other tasks there{}; move blocking or long work into `withy::unblock`",
                    worker.index,
                    running_task(worker, switches)
                        .map(|task| format!(": the latest is {task}, spawned at {}", task.spawned_at))
                        .unwrap_or_default(),
                ));
            }
        }
        if turn.reports == REPORTS_OF_A_STALL
            || held <= self.limit.saturating_mul(4_u32.pow(turn.reports))
        {
            return;
        }
        let Some(task) = running_task(worker, switches) else { return };

        // Tasks from one place that stall again and again are reported ever more rarely.
        let count = self.stalls.entry(task.spawned_at).or_default();
        *count += u64::from(turn.reports == 0);
        turn.reports += 1;
        if count.is_power_of_two() {
            let again = if *count > 1 {
                format!(" (stall {count} from that place)")
            } else {
                String::new()
            };
            self.runtime.log.log(Level::Warn, format_args!(
                "{task}, spawned at {}, has held worker {} for {held:.2?} without yielding{again}, and \
                 stalls the other tasks there; move blocking or long work into `withy::unblock`",
                task.spawned_at, worker.index,
            ));
        }
    }

    /// Whether something of the runtime's own can wake a task, with every worker asleep.
    fn may_get_on(&self) -> bool {
        let on_sockets = |worker: &Arc<Remote>| {
            worker.counts.recv_wait.get() + worker.counts.send_wait.get() > 0
        };
        self.runtime.outside_work() > 0 || self.runtime.workers.iter().any(on_sockets)
    }

    fn report_stillness(&mut self) {
        let is_stuck =
            |status: &Status| matches!(status.activity(0), Activity::Waiting { timed: false, .. });
        let all_stuck = |worker: &Arc<Remote>| {
            worker.is_asleep() && worker.tasks.read(|mut all| Iterator::all(&mut all, is_stuck))
        };
        if crate::engine::base::log::is_wanted(Level::Warn)
            && !self.may_get_on()
            && self.runtime.workers.iter().all(all_stuck)
        {
            self.runtime.log.log(Level::Warn, format_args!(
                "possible deadlock: for {:.2?} every task has waited on another, with no timer, socket or \
                 pool job to wake one; only a plain thread still can\n{}",
                self.stillness,
                Dump::collect(&self.runtime),
            ));
            self.stillness = self.stillness.saturating_mul(4);
        }
    }
}

/// The task that runs on `worker`, unless that has gone on from its count of `switches`.
fn running_task(worker: &Remote, switches: u64) -> Option<LeanArc<Header>> {
    let running = |status: &Status| {
        matches!(status.activity(0), Activity::Running).then(|| status.header().clone())
    };
    let running = worker.tasks.read(|all| all.filter_map(running).next());
    running.filter(|_| worker.counts.switches.get() == switches)
}
