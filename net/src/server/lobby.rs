//! Where idle connections wait without a task of their own.
//!
//! They wait in *rooms*, each watched by one task. A connection joins a room on its own worker, where its
//! socket is in the poller already. If none has space, its task opens a room and becomes the watcher. So
//! becoming idle needs no new task and no descriptor, and a stuck worker holds up only its own connections.
//!
//! A watcher keeps its guests to itself. Under the lobby's lock it takes the new arrivals, leaves its waker,
//! and closes the room if that is empty. So a guest either is seen by the watcher, or finds no such room.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use slab::Slab;
use withy_runtime::future::sleep_until;
use withy_runtime::internal::worker_index;
use withy_runtime::{CancelToken, block_on, task, time};

/// A watcher looks at all its guests whenever one has news, so a room is small. A guest's share of the
/// watcher's stack is still only a few hundred bytes.
const ROOM_SIZE: usize = 64;

/// An idle connection.
pub(super) trait Guest {
    /// A guest leaves once this is cancelled, and its watcher is woken.
    fn token(&self) -> &CancelToken;
    fn poll_input(&self, context: &mut Context<'_>) -> Poll<()>;
}

pub(super) struct Lobby<G>(Mutex<State<G>>);

struct State<G> {
    rooms: Slab<Room<G>>,
    /// The worker and the key of each room that has space.
    vacant: BTreeSet<(usize, usize)>,
    /// Each guest's token and room, by its number.
    by_age: BTreeMap<u64, (CancelToken, usize)>,
    next_number: u64,
}

struct Room<G> {
    worker: usize,
    /// The arrivals, and the guests that the watcher has.
    count: usize,
    arrivals: Vec<Stay<G>>,
    watcher: Option<Waker>,
}

struct Stay<G> {
    guest: G,
    until: Option<Instant>,
    /// Guests are numbered as they come.
    number: u64,
}

impl<G: Guest> Lobby<G> {
    pub(super) fn new() -> Self {
        let (rooms, vacant, by_age) = Default::default();
        Self(Mutex::new(State { rooms, vacant, by_age, next_number: 0 }))
    }

    /// Keeps `guest` until it has input, or is cancelled, or `until`.
    ///
    /// If another task takes it over, this gives `None` at once. Otherwise the caller watches a room, and
    /// passes each guest that leaves to `start`. It gets `guest` back if that is the last. It never gets another,
    /// whose handler would then see this task's locals.
    pub(super) fn wait(&self, guest: G, until: Option<Instant>, start: impl Fn(G)) -> Option<G> {
        let (key, own) = self.admit(guest, until)?;
        task::rename("idle connections");
        let (mut stays, mut alarm) = (Vec::new(), None);
        let watched = block_on(poll_fn(|context| {
            loop {
                self.take_arrivals(key, &mut stays, context);
                let now = time::now();
                let mut leaving: Vec<_> =
                    stays.extract_if(.., |stay| stay.is_over(now, context)).collect();
                if !leaving.is_empty() {
                    let is_empty = self.check_out(key, &leaving);
                    let kept = leaving.pop_if(|stay| is_empty && stay.number == own);
                    leaving.into_iter().for_each(|stay| start(stay.guest));
                    if is_empty {
                        return Poll::Ready(kept.map(|stay| stay.guest));
                    }
                }
                alarm = stays.iter().filter_map(|stay| stay.until).min().map(sleep_until);
                if alarm.as_mut().is_none_or(|alarm| Pin::new(alarm).poll(context).is_pending()) {
                    return Poll::Pending;
                }
            }
        }));
        watched.unwrap_or_else(|_cancelled| {
            while !self.check_out(key, &stays) {
                stays.drain(..).for_each(|stay| start(stay.guest));
                stays.append(&mut self.lock().rooms[key].arrivals);
            }
            stays.into_iter().for_each(|stay| start(stay.guest));
            None
        })
    }

    /// Puts `guest` in a room. If that is new, and so has no watcher, gives its key and the guest's number.
    fn admit(&self, guest: G, until: Option<Instant>) -> Option<(usize, u64)> {
        let (worker, mut state) = (worker_index(), self.lock());
        let State { rooms, vacant, by_age, next_number } = &mut *state;
        let found = vacant.range((worker, 0)..(worker + 1, 0)).next().map(|&(_, key)| key);
        let key = found.unwrap_or_else(|| {
            let key = rooms.insert(Room { worker, count: 0, arrivals: Vec::new(), watcher: None });
            vacant.insert((worker, key));
            key
        });
        *next_number += 1;
        by_age.insert(*next_number, (guest.token().clone(), key));
        let room = &mut rooms[key];
        room.arrivals.push(Stay { guest, until, number: *next_number });
        room.count += 1;
        if room.count == ROOM_SIZE {
            vacant.remove(&(worker, key));
        }
        room.wake();
        found.is_none().then_some((key, *next_number))
    }

    fn take_arrivals(&self, key: usize, stays: &mut Vec<Stay<G>>, context: &Context<'_>) {
        let room = &mut self.lock().rooms[key];
        stays.extend(std::mem::take(&mut room.arrivals));
        room.watcher = Some(context.waker().clone());
    }

    /// Says whether that has emptied the room, which is then closed.
    fn check_out(&self, key: usize, leaving: &[Stay<G>]) -> bool {
        let State { rooms, vacant, by_age, .. } = &mut *self.lock();
        leaving.iter().for_each(|stay| drop(by_age.remove(&stay.number)));
        rooms[key].count -= leaving.len();
        let Room { worker, count, .. } = rooms[key];
        if count == 0 {
            rooms.remove(key);
            vacant.remove(&(worker, key));
        } else if count < ROOM_SIZE {
            vacant.insert((worker, key));
        }
        count == 0
    }

    /// Cancels the tokens of the `count` guests that have waited longest.
    pub(super) fn dismiss(&self, count: usize) {
        let State { rooms, by_age, .. } = &mut *self.lock();
        for (_, (token, key)) in std::iter::from_fn(|| by_age.pop_first()).take(count) {
            token.cancel();
            rooms[key].wake();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<G>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<G> Room<G> {
    fn wake(&mut self) {
        self.watcher.take().into_iter().for_each(Waker::wake);
    }
}

impl<G: Guest> Stay<G> {
    fn is_over(&self, now: Instant, context: &mut Context<'_>) -> bool {
        self.guest.token().is_cancelled()
            || self.until.is_some_and(|until| until <= now)
            || self.guest.poll_input(context).is_ready()
    }
}
