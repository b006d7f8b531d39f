//! A list of every task, with what it waits for and its backtrace.
//!
//! Each worker is asked to list its own tasks, since only it may resume them for a backtrace. If it
//! stays stuck instead, the asker reads what it can from the worker's roster.

use std::collections::HashMap;
use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::trace::{Trace, Tracer};
use crate::scheduler::{Activity, Caller, Cause, Header, Member, Team, Worker};
use crate::task::Task;

/// A worker that neither switches nor traces for this long is stuck.
const PATIENCE: Duration = Duration::from_millis(250);
/// One that still switches gets this long to finish its round.
const LONG_ROUND: Duration = Duration::from_secs(2);
/// How many tasks of a group get a line each.
const MOST_LISTED: usize = 10;

/// Every task of a runtime, at one moment. See [`Handle::dump`](crate::Handle::dump).
///
/// Displaying it prints each task's id, name, worker and place of spawning, what it waits for and for
/// how long, and its backtrace. Tasks with equal stacks form one group, of which the ten that have
/// waited longest get a line each; `{:#}` gives every task one. The text is for people, and may change.
///
/// The first display reads the program's symbols, which can take a second: in a task, do that inside
/// [`unblock`](crate::unblock).
#[derive(Default)]
pub struct Dump {
    groups: Vec<Group>,
    /// The workers that did not answer, and how many tasks each has that could not be listed.
    stuck: Vec<(usize, u64)>,
}

struct Group {
    trace: Trace,
    entries: Vec<Entry>,
}

struct Entry {
    task: Task,
    worker: usize,
    activity: Activity,
}

/// What the tasks of one group have in common.
type Likeness = (Trace, &'static Location<'static>, Discriminant<Activity>, Option<Cause>);

#[derive(Default)]
struct Groups(HashMap<Likeness, Vec<Entry>>);

impl Groups {
    fn add(&mut self, worker: usize, header: Arc<Header>, activity: Activity, trace: Trace) {
        let cause = match activity {
            Activity::Waiting { waiting, .. } => Some(waiting.cause),
            _ => None,
        };
        let likeness = (trace, header.spawned_at, discriminant(&activity), cause);
        self.0.entry(likeness).or_default().push(Entry { task: Task(header), worker, activity });
    }

    fn add_unstarted(&mut self, worker: usize, headers: Vec<Arc<Header>>) {
        for header in headers {
            self.add(worker, header, Activity::Unstarted, Trace::default());
        }
    }
}

/// A request to one worker.
#[derive(Default)]
struct Inquiry {
    traced: AtomicU64,
    answer: Mutex<Option<Groups>>,
}

impl Inquiry {
    fn answer(&self, worker: &Worker) {
        let (mut groups, tracer) = (Groups::default(), Tracer::new(worker));
        let (index, clock) = (worker.member.index, worker.team.tick());
        for task in worker.started() {
            groups.add(
                index,
                task.header().clone(),
                task.status.activity(clock),
                tracer.trace(&task),
            );
            self.traced.fetch_add(1, Relaxed);
        }
        groups.add_unstarted(index, worker.unstarted_headers());
        groups.add_unstarted(index, worker.member.placed.headers());
        *self.answer.lock().unwrap_or_else(PoisonError::into_inner) = Some(groups);
    }

    fn take_answer(&self) -> Option<Groups> {
        self.answer.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Waits for the answer, for as long as the worker gets on.
    fn wait(&self, member: &Member, asked: Instant) -> Option<Groups> {
        let progress = || (self.traced.load(Relaxed), member.switches.get());
        let (mut seen, mut seen_at) = (progress(), asked);
        // Under virtual time, or in mid-unwind, a nap would not serve: the first look is after a yield.
        Caller::with(|caller| caller.give_way());
        loop {
            let (now, current) = (Instant::now(), progress());
            if let Some(groups) = self.take_answer() {
                return Some(groups);
            } else if current.0 > seen.0 || (current != seen && now < asked + LONG_ROUND) {
                (seen, seen_at) = (current, now);
            } else if now > seen_at + PATIENCE || member.placed.is_closed() {
                return None;
            }
            let nap = Duration::from_millis(1);
            Caller::with(|caller| caller.park(Cause::Timer.into(), Some(caller.now() + nap)));
        }
    }
}

impl Dump {
    pub(crate) fn collect(team: &Team) -> Self {
        let ask = |member: &Arc<Member>| {
            let inquiry = Arc::new(Inquiry::default());
            let pending = Arc::downgrade(&inquiry);
            member.send_errand(move |worker| {
                pending.upgrade().iter().for_each(|it| it.answer(worker))
            });
            inquiry
        };
        let inquiries: Vec<_> = team.members.iter().map(ask).collect();
        let (asked, mut all, mut stuck) = (Instant::now(), Groups::default(), Vec::new());
        for (member, inquiry) in team.members.iter().zip(inquiries) {
            match inquiry.wait(member, asked) {
                Some(groups) => {
                    groups
                        .0
                        .into_iter()
                        .for_each(|(like, some)| all.0.entry(like).or_default().extend(some));
                }
                None if member.placed.is_closed() => {}
                None => {
                    stuck.push((member.index, Self::read_roster(member, team.tick(), &mut all)))
                }
            }
        }

        let groups = all.0.into_iter().map(|((trace, ..), entries)| Group { trace, entries });
        let mut groups: Vec<_> = groups.collect();
        for group in &mut groups {
            group.entries.sort_by_key(|entry| (std::cmp::Reverse(entry.waited()), entry.task.id()));
        }
        // The odd ones out are the likely culprits, so they come first.
        groups.sort_by_key(|group| (group.entries.len(), group.entries[0].task.id()));
        Self { groups, stuck }
    }

    /// Adds the tasks of a stuck worker, and says how many more it has, where only it can look.
    fn read_roster(member: &Member, clock: u64, groups: &mut Groups) -> u64 {
        let tasks = member.roster.read(|all| {
            all.map(|it| (it.header().clone(), it.activity(clock))).collect::<Vec<_>>()
        });
        let unlisted = member.alive.get().saturating_sub(tasks.len() as u64);
        for (header, activity) in tasks {
            groups.add(member.index, header, activity, Trace::default());
        }
        groups.add_unstarted(member.index, member.placed.headers());
        unlisted
    }
}

impl Entry {
    fn waited(&self) -> Duration {
        match self.activity {
            Activity::Waiting { time, .. } => time,
            _ => Duration::ZERO,
        }
    }
}

fn tasks(count: usize) -> String {
    format!("{count} task{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.groups.iter().map(|group| group.entries.len()).sum();
        writeln!(f, "task dump: {}", tasks(total))?;
        for &(worker, unlisted) in &self.stuck {
            writeln!(f, "worker {worker} is stuck, so its tasks have no backtraces")?;
            if unlisted > 0 {
                writeln!(f, "worker {worker} also has {} yet to start", tasks(unlisted as usize))?;
            }
        }
        for Group { trace, entries } in &self.groups {
            writeln!(f, "\n{} spawned at {}", tasks(entries.len()), entries[0].task.0.spawned_at)?;
            let listed = if f.alternate() { entries.len() } else { entries.len().min(MOST_LISTED) };
            for Entry { task, worker, activity } in &entries[..listed] {
                writeln!(f, "  {task} on worker {worker} {activity}")?;
            }
            if listed < entries.len() {
                writeln!(f, "  and {} more", entries.len() - listed)?;
            }
            if !trace.is_empty() {
                write!(f, "    backtrace:\n{trace}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
