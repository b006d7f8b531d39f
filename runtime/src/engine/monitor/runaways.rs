//! The watchdog's sampling of tasks that compute away from their worker's thread. They stall nobody, and so
//! would show nowhere else.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use log::Level;

use crate::engine::sys;
use crate::engine::task::{Activity, Status, TaskId};
use crate::engine::worker::Shared;

/// A sample reads the workers' tables of tasks, which may be long.
pub(super) const PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Runaways {
    /// A task is named once it has computed for this long in one turn, and each time that has grown fourfold.
    limit: Duration,
    sampled_at: Instant,
    turns: HashMap<TaskId, Turn>,
    /// How many turns have passed the limit.
    count: u64,
}

struct Turn {
    /// When it began to be away, which tells it from the task's next.
    since: u64,
    /// Its thread's CPU time at the first sample and at the last.
    first: Duration,
    last: Duration,
    next_report: Duration,
    is_named: bool,
}

impl Runaways {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, sampled_at: Instant::now(), turns: HashMap::new(), count: 0 }
    }

    pub(super) fn sample(&mut self, runtime: &Shared) {
        if self.sampled_at.elapsed() < PERIOD {
            return;
        }
        self.sampled_at = Instant::now();
        let (mut before, clock) = (std::mem::take(&mut self.turns), runtime.clock.tick());
        let is_long = |status: &Status| match status.activity(clock) {
            Activity::Away { time, thread } if time >= PERIOD / 2 => {
                Some((status.header().clone(), clock - time.as_millis() as u64, thread))
            }
            _ => None,
        };
        for worker in runtime.workers.iter().filter(|worker| worker.counts.away.get() > 0) {
            let tasks: Vec<_> = worker.tasks.read(|all| all.filter_map(is_long).collect());
            for (task, since, thread) in tasks {
                let Some(cpu) = sys::cpu_time(thread) else { continue };
                let new =
                    Turn { since, first: cpu, last: cpu, next_report: self.limit, is_named: false };
                let mut turn =
                    before.remove(&task.id).filter(|it| it.since == since).unwrap_or(new);
                worker.load.add_busy(cpu.saturating_sub(std::mem::replace(&mut turn.last, cpu)));
                let computed = cpu.saturating_sub(turn.first);
                if computed > turn.next_report {
                    // Of many such turns, ever fewer are named.
                    if turn.next_report == self.limit {
                        self.count += 1;
                        turn.is_named = self.count < 16 || self.count.is_power_of_two();
                    }
                    turn.next_report = computed.saturating_mul(4);
                    if turn.is_named {
                        let line = format_args!(
                            "{task}, spawned at {}, has computed for {computed:.2?} without waiting, \
                             on a thread of its own; a dump shows where",
                            task.spawned_at
                        );
                        runtime.log.log(Level::Warn, line);
                    }
                }
                self.turns.insert(task.id, turn);
            }
        }
    }
}
