//! The state under broadcast and watch channels: the latest messages, which every receiver reads.
//!
//! Messages are numbered in the order of sending, and each receiver has a *position*: the number of
//! the next one that it will read. The ring counts the receivers at each position, so it knows in
//! constant time when the oldest message is no longer needed. A receiver whose message has been
//! overwritten is *lagging*; it goes on from the oldest that is left.
//!
//! Each message is in an `Arc`, so that no user's `Clone` or `Drop` runs under the lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{iter, mem};

use smallvec::SmallVec;

use super::choice::Claim;
use super::error::SendError;
use crate::engine::base::{Mutex, MutexGuard, Ticket, WaitList};
use crate::engine::spawn;
use crate::engine::task::Cause;
use crate::engine::wait::{self, Cancelled, checkpoint, queue, with_deadline};
use crate::time;

struct Ring<T> {
    entries: VecDeque<Entry<T>>,
    /// The number of the first entry.
    oldest: u64,
    capacity: usize,
    /// How many entries stay although every receiver has read them.
    retained: usize,
    /// How many receivers are before the first entry.
    lagging: usize,
    /// How many receivers are past the last entry.
    caught_up: usize,
    senders: usize,
    receivers: usize,
    waiting_receivers: WaitList<(Waker, Claim)>,
    waiting_senders: WaitList<Waker>,
}

struct Entry<T> {
    message: Arc<T>,
    /// How many receivers have this entry's number as their position.
    next_for: usize,
}

/// What a receiver finds at its position.
pub(super) enum Next<T> {
    Message(T),
    /// That many messages were overwritten.
    Lagged(u64),
    Closed,
}

impl<T> Ring<T> {
    /// The number of the next message to be sent.
    fn end(&self) -> u64 {
        self.oldest + self.entries.len() as u64
    }

    fn receivers_at(&mut self, position: u64) -> &mut usize {
        let Some(index) = position.checked_sub(self.oldest) else { return &mut self.lagging };
        match self.entries.get_mut(index as usize) {
            Some(entry) => &mut entry.next_for,
            None => &mut self.caught_up,
        }
    }

    fn is_ready(&self, position: u64) -> bool {
        position < self.end() || self.senders == 0
    }

    /// Whether a send would make no further receiver lag.
    fn has_room(&self) -> bool {
        self.entries.len() < self.capacity || self.entries[0].next_for == 0
    }

    /// Takes out the first entry, if it is over capacity or no receiver needs it.
    fn pop_spare(&mut self) -> Option<Arc<T>> {
        let unneeded = self.lagging + self.entries.front()?.next_for == 0;
        let limit = if unneeded { self.retained } else { self.capacity };
        let entry = (self.entries.len() > limit).then(|| self.entries.pop_front())??;
        self.oldest += 1;
        self.lagging += entry.next_for;
        Some(entry.message)
    }
}

/// Ends each change of a ring: unlocks it, wakes whoever can now go on, and drops spare messages.
fn publish<T>(mut ring: MutexGuard<'_, Ring<T>>, for_receivers: bool) {
    let spare: SmallVec<[_; 1]> = iter::from_fn(|| ring.pop_spare()).collect();
    let mut wakers = SmallVec::<[Waker; 2]>::new();
    if for_receivers {
        let waiters = iter::from_fn(|| ring.waiting_receivers.pop());
        wakers.extend(waiters.filter_map(|(waker, claim)| claim.commit().then_some(waker)));
    }
    // One sender is woken for each change. Whatever it then does is a change too, which wakes the next.
    if ring.has_room() {
        wakers.extend(ring.waiting_senders.pop());
    }
    drop(ring);
    wakers.into_iter().for_each(Waker::wake);
    drop(spare);
}

/// A sender's share of a ring.
pub(super) struct Writer<T>(Arc<Mutex<Ring<T>>>);

impl<T> Writer<T> {
    /// A ring that starts with a message always keeps the latest one.
    pub(super) fn new(capacity: usize, initial: Option<T>) -> Self {
        let entries = initial.map(|message| Entry { message: Arc::new(message), next_for: 0 });
        Self(Arc::new(Mutex::new(Ring {
            retained: usize::from(entries.is_some()),
            entries: entries.into_iter().collect(),
            oldest: 0,
            capacity,
            lagging: 0,
            caught_up: 0,
            senders: 1,
            receivers: 0,
            waiting_receivers: WaitList::new(),
            waiting_senders: WaitList::new(),
        })))
    }

    pub(super) fn subscribe(&self) -> Reader<T> {
        Reader::new(&self.0, None)
    }

    pub(super) fn receivers(&self) -> usize {
        self.0.lock().receivers
    }

    pub(super) fn latest(&self) -> Option<Arc<T>> {
        latest(&self.0)
    }

    /// Adds a message, whether or not there is a receiver or room.
    pub(super) fn push(&self, message: T) {
        push(self.0.lock(), message);
    }

    /// Adds a message once there is room, or the slowest receiver has not moved for `grace`.
    pub(super) fn send(&self, message: T, grace: Duration) -> Result<(), SendError<T>> {
        match wait::spend_budget().and_then(|()| self.wait_for_room(grace)) {
            Ok(ring) if ring.receivers == 0 => {
                publish(ring, false);
                Err(SendError::Closed(message))
            }
            Ok(ring) => {
                push(ring, message);
                Ok(())
            }
            Err(cancelled) => Err(SendError::Cancelled(message, cancelled)),
        }
    }

    fn wait_for_room(&self, grace: Duration) -> Result<MutexGuard<'_, Ring<T>>, Cancelled> {
        let mut ring = self.0.lock();
        while !grace.is_zero() && !ring.has_room() {
            let (slowest, ticket) = (ring.oldest, ring.waiting_senders.push(spawn::waker()));
            drop(ring);
            let deadline = time::now().checked_add(grace);
            let park = || wait::park_for(Cause::Channel);
            let park = || deadline.map_or_else(park, |deadline| with_deadline(deadline, park));
            let waited = queue::wait(&self.0, |ring| &mut ring.waiting_senders, ticket, park).1;
            if waited.is_err() {
                // Unless the caller's own regions ended the wait, the grace has run out.
                checkpoint()?;
            }
            ring = self.0.lock();
            if waited.is_err() && ring.oldest == slowest {
                break;
            }
        }
        Ok(ring)
    }
}

fn push<T>(mut ring: MutexGuard<'_, Ring<T>>, message: T) {
    let next_for = mem::take(&mut ring.caught_up);
    ring.entries.push_back(Entry { message: Arc::new(message), next_for });
    publish(ring, true);
}

fn latest<T>(ring: &Mutex<Ring<T>>) -> Option<Arc<T>> {
    ring.lock().entries.back().map(|entry| Arc::clone(&entry.message))
}

impl<T> Clone for Writer<T> {
    fn clone(&self) -> Self {
        self.0.lock().senders += 1;
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Writer<T> {
    fn drop(&mut self) {
        let mut ring = self.0.lock();
        ring.senders -= 1;
        if ring.senders == 0 {
            publish(ring, true);
        }
    }
}

/// A receiver's share of a ring. Once it is ready it stays so until it reads, since nobody else
/// moves its position.
pub(super) struct Reader<T> {
    ring: Arc<Mutex<Ring<T>>>,
    position: u64,
}

impl<T> Reader<T> {
    /// Starts at `position`, or else at the next message to be sent.
    fn new(shared: &Arc<Mutex<Ring<T>>>, position: Option<u64>) -> Self {
        let mut ring = shared.lock();
        let position = position.unwrap_or(ring.end());
        ring.receivers += 1;
        *ring.receivers_at(position) += 1;
        Self { ring: Arc::clone(shared), position }
    }

    /// How many messages were sent that this has not read, including overwritten ones.
    pub(super) fn behind(&self) -> u64 {
        self.ring.lock().end() - self.position
    }

    pub(super) fn latest(&self) -> Option<Arc<T>> {
        latest(&self.ring)
    }

    /// Reads what is at the position, and moves past it. Gives `None` if the reader is not ready.
    pub(super) fn try_next(&mut self) -> Option<Next<T>>
    where
        T: Clone,
    {
        let mut ring = self.ring.lock();
        let from = self.position;
        if from == ring.end() {
            return (ring.senders == 0).then_some(Next::Closed);
        }
        let index = from.checked_sub(ring.oldest);
        let message = index.map(|index| Arc::clone(&ring.entries[index as usize].message));
        self.position = ring.oldest.max(from + 1);
        *ring.receivers_at(from) -= 1;
        *ring.receivers_at(self.position) += 1;
        publish(ring, false);
        Some(match message {
            Some(message) => Next::Message(Arc::unwrap_or_clone(message)),
            None => Next::Lagged(self.position - from),
        })
    }

    /// Waits until the reader is ready.
    pub(super) fn wait(&self) -> Result<(), Cancelled> {
        wait::spend_budget()?;
        let Some(ticket) = self.start(Claim::Plain) else { return Ok(()) };
        let park = || wait::park_for(Cause::Channel);
        queue::wait(&self.ring, |ring| &mut ring.waiting_receivers, ticket, park).1
    }

    /// Commits `claim` if the reader is ready, or else registers it to be committed when it is.
    pub(super) fn start(&self, claim: Claim) -> Option<Ticket> {
        let mut ring = self.ring.lock();
        let won = ring.is_ready(self.position) && claim.commit();
        (!won).then(|| ring.waiting_receivers.push((spawn::waker(), claim)))
    }

    pub(super) fn unregister(&self, ticket: Ticket) {
        self.ring.lock().waiting_receivers.remove(ticket);
    }
}

impl<T> Clone for Reader<T> {
    fn clone(&self) -> Self {
        Self::new(&self.ring, Some(self.position))
    }
}

impl<T> Drop for Reader<T> {
    fn drop(&mut self) {
        let mut ring = self.ring.lock();
        ring.receivers -= 1;
        *ring.receivers_at(self.position) -= 1;
        publish(ring, false);
    }
}
