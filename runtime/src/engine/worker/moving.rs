//! Moving a started virtual thread to another worker. `trail` keeps its wakers working.
//!
//! Only a task in the ready deque moves, so it is in no wait map, and its next wait arms the new
//! worker's poller. One that shares its block stays. There are two reasons to move:
//!
//! - **Shedding.** A worker that has been busy since it last saw a peer idle, and sees that peer idle
//!   again, gives it some of its ready tasks.
//! - **Following.** A task goes to the worker that keeps waking it and then has nothing to run. The two
//!   tasks are taking turns, which is far cheaper on one worker.
//!
//! The two could undo each other for ever, so each move doubles the time before a task follows again.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::fiber::{Fiber, Parcel};
use super::fibers::Fibers;
use super::key::Key;
use super::mail::{Message, mailbox};
use super::ready::ReadyDeque;
use super::shared::{Remote, Shared};
use super::shutdown::Hold;
use super::trail::{Trail, Whereabouts};
use crate::engine::worker::timers::Timers;

/// The time between two looks for an idle peer, and how many tasks one is given at most.
const SAMPLE_PERIOD: Duration = Duration::from_millis(1);
const MOST_SHED: usize = 8;
/// How many wakes in a row make a task follow.
const WAKES_TO_FOLLOW: u8 = 8;
/// No task moves again sooner than the first, and none waits longer than the second to follow.
const SHORTEST_STAY: Duration = Duration::from_millis(20);
const LONGEST_STAY: Duration = Duration::from_secs(2);

/// What one worker remembers about moves.
#[derive(Default)]
pub(super) struct Moves {
    /// For the keys that tasks had here before they left.
    departed: RefCell<HashMap<Key, Whereabouts>>,
    /// From the keys that tasks had elsewhere to those that they have here. It spares a wake two trips.
    arrived: RefCell<HashMap<Key, Key>>,
    /// When it last looked for an idle peer, and which it found, unless it has slept since.
    sample: Cell<Option<(Instant, Option<usize>)>>,
}

impl Moves {
    #[inline]
    pub(super) fn note_sleep(&self) {
        self.sample.set(None);
    }

    /// The key on this worker of the task that had `key` on another.
    #[inline]
    pub(super) fn key_here(&self, key: Key) -> Option<Key> {
        let here = self.arrived.borrow().get(&key.with_nudge(false)).copied();
        Some(here?.with_nudge(key.is_nudge()))
    }

    /// Passes on a wake for a key that no task here has.
    #[cold]
    pub(super) fn forward(&self, key: Key) {
        if let Some(to) = self.departed.borrow().get(&key.with_nudge(false)).and_then(|it| it.get())
        {
            mailbox(to.address()).post_wake(to.with_nudge(key.is_nudge()).0);
        }
    }

    /// Has the other workers free the slots of a task that has ended here.
    pub(super) fn erase_trail(&self, task: &Fiber) {
        for key in task.trail.take().into_iter().flat_map(|trail| trail.old_keys) {
            self.arrived.borrow_mut().remove(&key);
            mailbox(key.address()).post(Message::FreeSlot(key));
        }
    }
}

/// The parts of one worker that a move needs.
pub(super) struct Mover<'a> {
    pub(super) moves: &'a Moves,
    pub(super) fibers: &'a Fibers,
    pub(super) timers: &'a Timers<Rc<Fiber>>,
    pub(super) ready: &'a ReadyDeque,
    pub(super) remote: &'a Remote,
    pub(super) shared: &'a Shared,
}

impl Mover<'_> {
    /// For a worker that has more to run, between two rounds.
    pub(super) fn shed(&self) {
        let (now, sample) = (Instant::now(), self.moves.sample.get());
        if self.ready.len() < 2 || sample.is_some_and(|(at, _)| now < at + SAMPLE_PERIOD) {
            return;
        }
        let workers = &self.shared.workers;
        let is_idle = |&index: &usize| workers[index].is_idle.load(Relaxed);
        let Some(peer) = sample.and_then(|(_, peer)| peer).filter(is_idle) else {
            return self.moves.sample.set(Some((now, (0..workers.len()).find(is_idle))));
        };
        self.moves.sample.set(None);
        let count = MOST_SHED.min(self.ready.len() / 2);
        for task in self.ready.take_from_back(count, |task| may_move(task, now, |_| SHORTEST_STAY))
        {
            self.send(task, &workers[peer], now);
        }
    }

    /// For the task at the back of the ready deque, which mail has just woken.
    pub(super) fn follow(&self) {
        let idle_waker = |task: &Fiber| {
            let mut peers = self.shared.workers.iter().filter(|peer| peer.is_idle.load(Relaxed));
            peers.find(|peer| peer.mailbox.address == task.waker.get().0)
        };
        let peer = Cell::new(None);
        let is_due = |task: &Fiber| {
            peer.set(idle_waker(task));
            let (waker, wakes) = task.waker.get();
            let wakes = wakes + u8::from(peer.get().is_some());
            task.waker.set((waker, wakes % WAKES_TO_FOLLOW));
            wakes == WAKES_TO_FOLLOW && may_move(task, Instant::now(), |trail| trail.stay)
        };
        if let (Some(task), Some(peer)) = (self.ready.pop_back_if(is_due), peer.get()) {
            self.send(task, peer, Instant::now());
        }
    }

    fn send(&self, task: Rc<Fiber>, to: &Remote, now: Instant) {
        let (key, mut trail) = (task.key.get(), next_trail(&task, now));
        trail.whereabouts.set(None);
        trail.old_keys.iter().for_each(|old| _ = self.moves.arrived.borrow_mut().remove(old));
        trail.old_keys.push(key);
        self.moves.departed.borrow_mut().insert(key, trail.whereabouts.clone());
        task.trail.replace(Some(trail));

        if task.hold.get() == Hold::ByWorker {
            self.shared.shutdown.hold_early(1);
            task.hold.set(Hold::Early);
        }
        self.timers.remove(&task);
        self.fibers.roster.reserve(key.slot());
        self.remote.counts.count_task(&task.stack, -1);
        assert_eq!(Rc::strong_count(&task), 1, "a worker keeps nothing of a task that leaves");
        // SAFETY: this is its only `Rc`, and the only task on its block, whose closure is `Send`.
        to.mailbox.post(Message::Arrived(unsafe { Parcel::new(task) }));
    }

    /// Takes in a task that another worker has sent. The caller makes it ready.
    pub(super) fn receive(&self, task: Rc<Fiber>) -> Rc<Fiber> {
        let address = self.remote.mailbox.address;
        let mut trail = task.trail.take().expect("`send` made it");
        let Trail { old_keys, whereabouts, .. } = &mut *trail;
        let old = old_keys.iter().position(|key| key.address() == address);
        let old = old.map(|place| old_keys.swap_remove(place));
        let slot = self.fibers.roster.move_in(task.clone(), old.map(Key::slot));
        let key = Key::new(address, slot).for_task(task.header().id);
        self.moves.departed.borrow_mut().remove(&key);
        self.moves.arrived.borrow_mut().extend(old_keys.iter().map(|&old| (old, key)));
        task.key.set(key);
        whereabouts.set(Some(key));
        task.trail.replace(Some(trail));

        self.remote.counts.count_task(&task.stack, 1);
        self.remote.counts.moves.add(1);
        if self.shared.shutdown.is_closing() {
            task.header().cancel_for_shutdown();
        }
        task
    }

    /// Frees the slot of a task that has ended elsewhere.
    pub(super) fn free_slot(&self, key: Key) {
        self.moves.departed.borrow_mut().remove(&key);
        self.fibers.roster.remove(key.slot());
    }
}

fn may_move(task: &Fiber, now: Instant, stay: fn(&Trail) -> Duration) -> bool {
    task.has_own_block()
        && task.trail.borrow().as_ref().is_none_or(|trail| now >= trail.moved_at + stay(trail))
}

/// Takes the task's trail, or begins one, for a move that starts `now`.
fn next_trail(task: &Fiber, now: Instant) -> Box<Trail> {
    let Some(mut trail) = task.trail.take() else {
        let (whereabouts, old_keys) = Default::default();
        return Box::new(Trail { whereabouts, old_keys, moved_at: now, stay: SHORTEST_STAY });
    };
    let had_settled = now > trail.moved_at + 4 * trail.stay;
    trail.stay = if had_settled { SHORTEST_STAY } else { LONGEST_STAY.min(2 * trail.stay) };
    trail.moved_at = now;
    trail
}
