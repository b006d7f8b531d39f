//! Noting a worker's turns.
//!
//! The notes are behind a lock that other threads can take, so a timeline is complete even if the worker is
//! stuck when it ends.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use slab::Slab;

use super::nanos;
use crate::engine::base::Mutex;
use crate::engine::task::{Activity, Header, Origin, State, Status, TaskId, Waiting};
use crate::engine::worker::{Fiber, Remote, Request, Worker};

/// A longer name is cut short, since it may come from a client.
const LONGEST_NAME: usize = 100;

/// The recordings of one worker that are under way.
#[derive(Default)]
pub(crate) struct PerRemote {
    is_on: AtomicBool,
    tracks: Mutex<Slab<Track>>,
}

/// When a task became ready, and when its turn began. They are set only while a recording is on.
#[derive(Default)]
pub(crate) struct PerTask {
    ready_at: Cell<Option<Instant>>,
    began_at: Cell<Option<Instant>>,
}

/// One worker's part of a timeline. Times are nanoseconds since `began`.
pub(super) struct Track {
    began: Instant,
    room: usize,
    pub(super) turns: Vec<Turn>,
    /// The tasks' names, and the number by which turns refer to each.
    pub(super) names: HashMap<Box<str>, u32>,
    pub(super) dropped: u64,
    /// When the last turn on the worker's own thread ended.
    free_since: u64,
}

pub(super) struct Turn {
    pub(super) task: TaskId,
    pub(super) name: Option<u32>,
    pub(super) spawned_at: Origin,
    pub(super) ready_for: Option<u64>,
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) outcome: Outcome,
    /// It ran on a thread other than the worker's.
    pub(super) was_away: bool,
}

/// How a turn ended.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Waited(Waiting),
    Asked(Request),
    /// The worker went on with another thread, and the turn went on away.
    HandedOff,
    StillRunning,
}

impl PerRemote {
    pub(super) fn start(&self, began: Instant, room: usize) -> usize {
        let (turns, names) = (Vec::new(), HashMap::new());
        let mut tracks = self.tracks.lock();
        self.is_on.store(true, Relaxed);
        tracks.insert(Track { began, room, turns, names, dropped: 0, free_since: 0 })
    }
}

impl Track {
    /// Ends a recording, and adds the turns that have not ended.
    pub(super) fn finish(worker: &Remote, slot: usize, clock: u64) -> Self {
        let mut tracks = worker.timeline.tracks.lock();
        let (mut this, now) = (tracks.remove(slot), Instant::now());
        worker.timeline.is_on.store(!tracks.is_empty(), Relaxed);
        drop(tracks);
        let unfinished = |status: &Status| {
            let (time, is_away) = match status.activity(clock) {
                Activity::Running => (worker.load.present_stretch(), false),
                Activity::Away { time, .. } => (time, true),
                _ => return None,
            };
            Some((status.header().clone(), now.checked_sub(time), is_away))
        };
        let unfinished: Vec<_> = worker.tasks.read(|all| all.filter_map(unfinished).collect());
        this.room += unfinished.len();
        for (task, began, is_away) in unfinished {
            let free_since = this.began + Duration::from_nanos(this.free_since);
            let began = if is_away { began } else { began.max(Some(free_since)) };
            this.add(&task, (None, began, now), Outcome::StillRunning, is_away);
        }
        this
    }

    fn add(
        &mut self,
        task: &Header,
        (ready_at, began_at, now): (Option<Instant>, Option<Instant>, Instant),
        outcome: Outcome,
        was_away: bool,
    ) {
        let since_start = |time: Instant| nanos(time.saturating_duration_since(self.began));
        // A time from before the recording is one that an earlier recording has left.
        let ready_for =
            ready_at.filter(|&at| at >= self.began).zip(began_at).map(|(a, b)| nanos(b - a));
        let (start, end) = (began_at.map_or(0, since_start), since_start(now));
        if !was_away {
            self.free_since = end;
        }
        if self.turns.len() >= self.room {
            return self.dropped += 1;
        }
        let name = task.with_name(|name| Some(self.number_of(name?)));
        let (task, spawned_at) = (task.id, task.spawned_at);
        self.turns.push(Turn { task, name, spawned_at, ready_for, start, end, outcome, was_away });
    }

    fn number_of(&mut self, name: &str) -> u32 {
        let (name, next) =
            (&name[..name.floor_char_boundary(LONGEST_NAME)], self.names.len() as u32);
        self.names
            .get(name)
            .copied()
            .unwrap_or_else(|| *self.names.entry(name.into()).or_insert(next))
    }
}

impl Worker {
    #[inline(always)]
    fn is_recording(&self) -> bool {
        self.remote.timeline.is_on.load(Relaxed)
    }

    /// For a task that has been woken.
    #[inline(always)]
    pub(crate) fn record_wake(&self, task: &Fiber) {
        if self.is_recording() {
            note_time(&task.timeline.ready_at);
        }
    }

    #[inline(always)]
    pub(crate) fn record_start_of_turn(&self, task: &Fiber) {
        if self.is_recording() {
            note_time(&task.timeline.began_at);
        }
    }

    /// `request` is `None` if the worker has been handed off, and the task goes on.
    #[inline(always)]
    pub(crate) fn record_end_of_turn(&self, task: &Fiber, request: Option<Request>) {
        if self.is_recording() {
            self.record_turn(task, request);
        }
    }

    #[cold]
    fn record_turn(&self, task: &Fiber, request: Option<Request>) {
        let (PerTask { ready_at, began_at }, now) = (&task.timeline, Instant::now());
        let outcome = match request {
            None => Outcome::HandedOff,
            Some(request) if request.is_wait() => Outcome::Waited(task.status.waiting()),
            Some(request) => Outcome::Asked(request),
        };
        let is_ready = matches!(request, Some(Request::Yield | Request::Batch));
        let times = (ready_at.replace(is_ready.then_some(now)), began_at.replace(Some(now)), now);
        for (_, track) in self.remote.timeline.tracks.lock().iter_mut() {
            track.add(task.header(), times, outcome, task.status.state() == State::Away);
        }
    }
}

#[cold]
fn note_time(time: &Cell<Option<Instant>>) {
    time.set(Some(Instant::now()));
}
