//! A list of every task, with what it waits for and its backtrace.
//!
//! Each worker is asked to list its own tasks, since only it may resume them for a backtrace. If it
//! stays stuck instead, the asker reads what it can from the worker's table of tasks.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::trace::{Trace, tracer};
use crate::engine::spawn::Task;
use crate::engine::sys;
use crate::engine::task::{Activity, Cause, Origin, Status, TaskId, Waiting, unpatched};
use crate::engine::wait;
use crate::engine::worker::{Census, Message, Remote, Shared, Sighting, current};

/// A worker that neither switches nor traces for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_millis(250);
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
type Likeness = (Trace, Origin, Discriminant<Activity>, Option<Cause>);

/// Waits for a worker's answer, for as long as the worker gets on.
fn answer(
    census: &Census,
    runtime: &Shared,
    worker: &Remote,
    asked: Instant,
) -> Option<Vec<Sighting>> {
    let progress = || (census.progress.load(Relaxed), worker.counts.switches.get());
    let (mut seen, mut seen_at) = (progress(), asked);
    // Under virtual time, or in mid-unwind, a sleep would not serve: the first check is after a yield.
    wait::give_way();
    loop {
        let (now, current) = (Instant::now(), progress());
        if let Some(tasks) = census.answer.lock().take() {
            return Some(tasks);
        } else if runtime.shutdown.is_over() {
            return Some(Vec::new());
        } else if current.0 > seen.0 || (current != seen && now < asked + LONG_ROUND) {
            (seen, seen_at) = (current, now);
        } else if now > seen_at + STUCK_AFTER {
            return None;
        }
        wait::park(Cause::Timer.into(), Some(current::now() + Duration::from_millis(1)), false);
    }
}

/// The tasks of a stuck worker, and how many more it has where only it can look.
fn read_table(worker: &Remote, clock: u64) -> (Vec<Sighting>, u64) {
    let tasks: Vec<_> = worker
        .tasks
        .read(|all| all.map(|it| (it.header().clone(), it.activity(clock), vec![])).collect());
    let unlisted = worker.counts.alive.get().saturating_sub(tasks.len() as u64);
    (tasks, unlisted)
}

/// Whether a task that was seen to run on `thread` does so now.
fn is_still_on(thread: u32, worker: &Remote, task: TaskId) -> bool {
    let activity = |all: &mut dyn Iterator<Item = &Status>| {
        all.filter(|it| it.header().id == task).map(|it| it.activity(0)).next()
    };
    worker.tasks.read(activity).and_then(|activity| thread_of(activity, worker)) == Some(thread)
}

/// The kernel thread that runs a task of `worker`'s, if that is known.
fn thread_of(activity: Activity, worker: &Remote) -> Option<u32> {
    let thread = match activity {
        Activity::Running => worker.thread.get() as u32,
        Activity::Away { thread, .. } => thread,
        _ => 0,
    };
    (thread != 0).then_some(thread)
}

impl Dump {
    pub(crate) fn collect(runtime: &Shared) -> Self {
        let ask = |worker: &Arc<Remote>| {
            let census = Arc::new(Census::new(tracer()));
            if worker.mailbox.post(Message::Census(Arc::downgrade(&census))).is_err() {
                *census.answer.lock() = Some(Vec::new());
            }
            census
        };
        // A worker that has answered may steal a task from one that has yet to, so these are listed first.
        let placed = runtime.workers.iter().flat_map(|worker| {
            worker.placed.headers().into_iter().map(|header| (header.id, (header, worker.index)))
        });
        let mut unseen: HashMap<_, _> = placed.collect();
        let censuses: Vec<_> = runtime.workers.iter().map(ask).collect();
        let (mut all, mut stuck) = (HashMap::<Likeness, Vec<_>>::new(), Vec::new());
        let mut list = |task: Task, worker, activity, frames| {
            let cause = match activity {
                Activity::Waiting { waiting, .. } => Some(waiting.cause),
                _ => None,
            };
            let likeness = (Trace(frames), task.0.spawned_at, discriminant(&activity), cause);
            all.entry(likeness).or_default().push(Entry { task, worker, activity });
        };
        let asked = Instant::now();
        let traced_by = asked + 2 * LONG_ROUND;
        for (worker, census) in runtime.workers.iter().zip(censuses) {
            let tasks = answer(&census, runtime, worker, asked).unwrap_or_else(|| {
                let (tasks, unlisted) = read_table(worker, runtime.clock.tick());
                stuck.push((worker.index, unlisted));
                tasks
            });
            for (header, activity, mut frames) in tasks {
                if let Some(thread) = thread_of(activity, worker)
                    && Some(header.id) != current::task_id()
                    && Instant::now() < traced_by
                {
                    frames = unpatched(|| sys::trace_thread(thread));
                    if !is_still_on(thread, worker, header.id) {
                        frames.clear();
                    }
                }
                unseen.remove(&header.id);
                list(Task(header), worker.index, activity, frames);
            }
        }
        for (header, worker) in unseen.into_values() {
            list(Task(header), worker, Activity::Unstarted, Vec::new());
        }

        let groups = all.into_iter().map(|((trace, ..), entries)| Group { trace, entries });
        let mut groups: Vec<_> = groups.collect();
        for group in &mut groups {
            group.entries.sort_by_key(|entry| (std::cmp::Reverse(entry.waited()), entry.task.id()));
        }
        // The odd ones out are the likely culprits, so they come first.
        groups.sort_by_key(|group| (group.entries.len(), group.entries[0].task.id()));
        Self { groups, stuck }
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
            writeln!(
                f,
                "worker {worker} is stuck, so the tasks that wait there have no backtraces"
            )?;
            if unlisted > 0 {
                writeln!(f, "worker {worker} also has {} yet to start", tasks(unlisted as usize))?;
            }
        }
        for Group { trace, entries } in &self.groups {
            let (origin, calls) = (entries[0].task.0.spawned_at, trace.resolve());
            write!(f, "\n{} spawned at {origin}", tasks(entries.len()))?;
            match calls.thread_body().filter(|_| origin == Origin::Std) {
                Some(body) => writeln!(f, " of {body}")?,
                None => writeln!(f)?,
            }
            list(f, entries, |f, Entry { task, worker, activity }| {
                writeln!(f, "  {task} on worker {worker} {activity}")
            })?;
            if !trace.is_empty() {
                write!(f, "    backtrace:\n{calls}")?;
            }
        }
        self.list_shared_locks(f)
    }
}

impl Dump {
    /// Lists the tasks that wait for the same lock of std's or of a library's, whatever their stacks.
    fn list_shared_locks(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut locks = BTreeMap::<_, Vec<_>>::new();
        for entry in self.groups.iter().flat_map(|group| &group.entries) {
            if let Activity::Waiting { waiting: Waiting { cause: Cause::Futex, subject }, .. } =
                entry.activity
            {
                locks.entry(subject).or_default().push(&entry.task);
            }
        }
        for (subject, waiters) in locks.into_iter().filter(|(_, waiters)| waiters.len() > 1) {
            let lock = Waiting { cause: Cause::Futex, subject };
            writeln!(f, "\n{} wait for {lock}", tasks(waiters.len()))?;
            list(f, &waiters, |f, task| writeln!(f, "  {task}"))?;
        }
        Ok(())
    }
}

/// Gives the first few of `items` a line each, or all with `{:#}`.
fn list<T>(
    f: &mut fmt::Formatter<'_>,
    items: &[T],
    line: impl Fn(&mut fmt::Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    let listed = if f.alternate() { items.len() } else { items.len().min(MOST_LISTED) };
    items[..listed].iter().try_for_each(|item| line(f, item))?;
    if listed < items.len() { writeln!(f, "  and {} more", items.len() - listed) } else { Ok(()) }
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
