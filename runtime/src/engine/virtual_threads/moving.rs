//! Moving a started virtual thread to another worker. `trail` keeps its wakers working.
//!
//! Only a task in the ready deque moves, so it is in no wait map, and its next wait arms the new
//! worker's poller. One that shares its thread-locals, or has a kernel thread of its own, stays.
//!
//! There are two reasons to move:
//!
//! - **Shedding.** A worker that has been busy since it last saw a peer idle, and sees that peer idle
//!   again, gives it some of its ready tasks.
//! - **Following.** A task goes to the worker that keeps waking it and then has nothing to run. The two
//!   tasks are taking turns, which is far cheaper on one worker.
//!
//! The two could undo each other for ever, so each move doubles the time before a task follows again.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::task::VirtualTask;
use super::trail::{Trail, Whereabouts};
use super::{Message, PerWorker};
use crate::engine::task::State;
use crate::engine::worker::{self, Fiber, Hold, Key, Remote, Worker, mailbox};

/// The time between two searches for an idle peer, and how many tasks one is given at most.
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
    /// When it last searched for an idle peer, and which it found, unless it has slept since.
    sample: Cell<Option<(Instant, Option<usize>)>>,
}

impl Moves {
    /// Whether a task that has left may still be woken through this worker.
    pub(super) fn forwards_wakes(&self) -> bool {
        !self.departed.borrow().is_empty()
    }
}

impl PerWorker {
    #[inline]
    pub(crate) fn note_idle(&self) {
        self.moves.sample.set(None);
    }

    /// The key on this worker of the task that had `key` on another.
    #[inline]
    pub(crate) fn key_after_move(&self, key: Key) -> Option<Key> {
        let here = self.moves.arrived.borrow().get(&key.with_nudge(false)).copied();
        Some(here?.with_nudge(key.is_nudge()))
    }

    /// Passes on a wake for a key that no task here has.
    #[cold]
    pub(crate) fn forward_wake(&self, key: Key) {
        let departed = self.moves.departed.borrow();
        if let Some(to) = departed.get(&key.with_nudge(false)).and_then(Whereabouts::get) {
            mailbox(to.address()).post_wake(to.with_nudge(key.is_nudge()).0);
        }
    }
}

/// A task on its way to another worker.
pub(crate) struct Parcel(Rc<Fiber>);

// SAFETY: this is the fiber's only `Rc`, and its task is the only one of a virtual thread, whose closure
// is `Send`.
unsafe impl Send for Parcel {}

impl Worker {
    /// For a worker that has more to run, between two rounds.
    #[inline]
    pub(crate) fn shed_to_idle_worker(&self) {
        if self.shared.virtual_threads.is_none() || self.ready.len() < 2 {
            return;
        }
        let (now, sample) = (Instant::now(), &self.virtual_threads.moves.sample);
        if sample.get().is_some_and(|(at, _)| now < at + SAMPLE_PERIOD) {
            return;
        }
        let workers = &self.shared.workers;
        let is_idle = |&index: &usize| workers[index].is_idle.load(Relaxed);
        let Some(peer) = sample.take().and_then(|(_, peer)| peer).filter(is_idle) else {
            return sample.set(Some((now, (0..workers.len()).find(is_idle))));
        };
        let count = MOST_SHED.min(self.ready.len() / 2);
        for task in self.ready.take_from_back(count, |task| may_move(task, now, |_| SHORTEST_STAY))
        {
            self.send(task, &workers[peer], now);
        }
    }

    /// For the task at the back of the ready deque, which another worker has just woken.
    pub(super) fn follow_waker(&self) {
        let peer = Cell::new(None);
        let is_due = |task: &Fiber| {
            let (waker, wakes) = task.as_virtual().waker.get();
            let mut idle = self.shared.workers.iter().filter(|peer| peer.is_idle.load(Relaxed));
            peer.set(idle.find(|peer| Some(peer.mailbox.address) == waker));
            let wakes = wakes + u8::from(peer.get().is_some());
            task.as_virtual().waker.set((waker, wakes % WAKES_TO_FOLLOW));
            wakes == WAKES_TO_FOLLOW && may_move(task, Instant::now(), |trail| trail.stay)
        };
        if let (Some(task), Some(peer)) = (self.ready.pop_back_if(is_due), peer.get()) {
            self.send(task, peer, Instant::now());
        }
    }

    fn send(&self, task: Rc<Fiber>, to: &Remote, now: Instant) {
        let (key, moves) = (task.key.get(), &self.virtual_threads.moves);
        let mut trail = next_trail(task.as_virtual(), now);
        trail.whereabouts.set(None);
        trail.old_keys.iter().for_each(|old| _ = moves.arrived.borrow_mut().remove(old));
        trail.old_keys.push(key);
        moves.departed.borrow_mut().insert(key, trail.whereabouts.clone());
        task.as_virtual().trail.replace(Some(trail));

        if task.hold.get() == Hold::ByWorker {
            self.shared.shutdown.hold_early(1);
            task.hold.set(Hold::Early);
        }
        self.timers.remove(&task);
        self.tasks.reserve(key.slot());
        self.remote.counts.count_task(&task.stack, -1);
        assert_eq!(Rc::strong_count(&task), 1, "a worker keeps nothing of a task that leaves");
        let message = worker::Message::VirtualThreads(Message::Arrived(Parcel(task)));
        // If the other worker has just retired, the task arrives here instead.
        let posted = to.mailbox.post(message).or_else(|back| self.remote.mailbox.post(back));
        assert!(posted.is_ok(), "a running worker takes mail");
    }

    /// Takes in a task that another worker has sent. It is ready as if it had been woken: see `trail`.
    pub(super) fn receive(&self, Parcel(task): Parcel) {
        let (address, it, moves) =
            (self.tasks.address, task.as_virtual(), &self.virtual_threads.moves);
        let mut trail = it.trail.take().expect("`send` made it");
        let Trail { old_keys, whereabouts, .. } = &mut *trail;
        let old = old_keys.iter().position(|key| key.address() == address);
        let old = old.map(|place| old_keys.swap_remove(place));
        let slot = self.tasks.move_in(task.clone(), old.map(Key::slot));
        let key = Key::new(address, slot).for_task(task.header().id);
        moves.departed.borrow_mut().remove(&key);
        moves.arrived.borrow_mut().extend(old_keys.iter().map(|&old| (old, key)));
        task.key.set(key);
        whereabouts.set(Some(key));
        it.trail.replace(Some(trail));
        it.worker.set(self);

        self.remote.counts.count_task(&task.stack, 1);
        self.remote.virtual_threads.moves.add(1);
        task.woken.set(true);
        task.status.set_state(State::Woken);
        if self.shared.shutdown.is_closing() {
            task.header().cancel_for_shutdown();
        }
        self.ready.push_back(task);
    }

    /// Has the other workers free the slots of a task that has ended here.
    pub(super) fn erase_trail(&self, task: &VirtualTask) {
        for key in task.trail.take().into_iter().flat_map(|trail| trail.old_keys) {
            self.virtual_threads.moves.arrived.borrow_mut().remove(&key);
            let message = worker::Message::VirtualThreads(Message::FreeSlot(key));
            drop(mailbox(key.address()).post(message));
        }
    }

    /// Frees the slot of a task that has ended elsewhere.
    pub(super) fn free_slot(&self, key: Key) {
        self.virtual_threads.moves.departed.borrow_mut().remove(&key);
        self.tasks.remove(key.slot());
    }
}

fn may_move(task: &Fiber, now: Instant, stay: fn(&Trail) -> Duration) -> bool {
    let it = task.as_virtual();
    task.status.state() != State::Away
        && it.thread.has_one_task()
        && it.thread.own.get().is_none()
        && it.trail.borrow().as_ref().is_none_or(|trail| now >= trail.moved_at + stay(trail))
}

/// Takes the task's trail, or begins one, for a move that starts `now`.
fn next_trail(task: &VirtualTask, now: Instant) -> Box<Trail> {
    let Some(mut trail) = task.trail.take() else {
        return Box::new(Trail {
            whereabouts: Whereabouts::default(),
            old_keys: Vec::new(),
            moved_at: now,
            stay: SHORTEST_STAY,
        });
    };
    let had_settled = now > trail.moved_at + 4 * trail.stay;
    trail.stay = if had_settled { SHORTEST_STAY } else { LONGEST_STAY.min(2 * trail.stay) };
    trail.moved_at = now;
    trail
}
