//! A feed is the state under a broadcast or a watch channel: the latest messages, which every receiver reads.
//!
//! Messages are numbered in the order of sending, and each receiver has a *position*: the number of
//! the next one that it will read. The feed counts the receivers at each position, so it knows in
//! constant time when the oldest message is no longer needed. A receiver whose message has been
//! overwritten is *lagging*; it goes on from the oldest that is left.
//!
//! Each message is in an `Arc`, so that no user's `Clone` or `Drop` runs under the lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{iter, mem};

use slab::Slab;
use smallvec::SmallVec;

use super::choice::Claim;
use super::error::SendError;
use crate::engine::{
    Cause, InnerGuard, InnerMutex, WaitList, park_for, spend_budget, wait_in_list,
};
use crate::{Cancelled, checkpoint, task, time, with_deadline};

struct Feed<T> {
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
    /// All of them are past the last entry, and each message or close takes them all out. So a receiver
    /// that has been added is still here exactly if it is not ready.
    waiting_receivers: Slab<(Waker, Claim)>,
    waiting_senders: WaitList<Waker>,
    /// A sender has been woken for the room that there is, so others with a grace must wait.
    is_promised: bool,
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

impl<T> Feed<T> {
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

/// Ends each change of a feed: unlocks it, wakes whoever can now go on, and drops spare messages.
fn publish<T>(mut feed: InnerGuard<'_, Feed<T>>, for_receivers: bool) {
    let spare: SmallVec<[_; 1]> = iter::from_fn(|| feed.pop_spare()).collect();
    let mut wakers = SmallVec::<[Waker; 2]>::new();
    if for_receivers {
        wakers.reserve(feed.waiting_receivers.len());
        let waiters = feed.waiting_receivers.drain();
        wakers.extend(waiters.filter_map(|(waker, claim)| claim.commit().then_some(waker)));
    }
    // One sender is woken at a time. Whatever it then does is a change too, which wakes the next.
    if feed.has_room()
        && !feed.is_promised
        && let Some(sender) = feed.waiting_senders.pop()
    {
        feed.is_promised = true;
        wakers.push(sender);
    }
    drop(feed);
    wakers.into_iter().for_each(Waker::wake);
    drop(spare);
}

/// A sender's share of a feed.
pub(super) struct Writer<T>(Arc<InnerMutex<Feed<T>>>);

impl<T> Writer<T> {
    /// A feed that starts with a message always keeps the latest one.
    pub(super) fn new(capacity: usize, initial: Option<T>) -> Self {
        let entries = initial.map(|message| Entry { message: Arc::new(message), next_for: 0 });
        Self(Arc::new(InnerMutex::new(Feed {
            retained: usize::from(entries.is_some()),
            entries: entries.into_iter().collect(),
            oldest: 0,
            capacity,
            lagging: 0,
            caught_up: 0,
            senders: 1,
            receivers: 0,
            waiting_receivers: Slab::new(),
            waiting_senders: WaitList::new(),
            is_promised: false,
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
        match spend_budget().and_then(|()| self.wait_for_room(grace)) {
            Ok(feed) if feed.receivers == 0 => {
                publish(feed, false);
                Err(SendError::Closed(message))
            }
            Ok(feed) => {
                push(feed, message);
                Ok(())
            }
            Err(cancelled) => Err(SendError::Cancelled(message, cancelled)),
        }
    }

    fn wait_for_room(&self, grace: Duration) -> Result<InnerGuard<'_, Feed<T>>, Cancelled> {
        let mut feed = self.0.lock();
        // Once a sender with no grace has taken the room that was promised, the grace starts again no more.
        let mut last_deadline = None;
        while !grace.is_zero() && (!feed.has_room() || feed.is_promised) {
            let (slowest, ticket) = (feed.oldest, feed.waiting_senders.push(task::waker()));
            drop(feed);
            let deadline = last_deadline.or_else(|| time::now().checked_add(grace));
            let park = || park_for(Cause::Channel);
            let park = || deadline.map_or_else(park, |deadline| with_deadline(deadline, park));
            let waited = wait_in_list(&self.0, |feed| &mut feed.waiting_senders, ticket, park).1;
            if waited.is_err() {
                // Unless the caller's own regions ended the wait, the grace has run out.
                checkpoint()?;
            }
            feed = self.0.lock();
            if waited.is_ok() {
                (feed.is_promised, last_deadline) = (false, deadline);
            } else if feed.oldest == slowest {
                break;
            }
            if last_deadline.is_some_and(|deadline| deadline <= time::now()) {
                break;
            }
        }
        Ok(feed)
    }
}

fn push<T>(mut feed: InnerGuard<'_, Feed<T>>, message: T) {
    let next_for = mem::take(&mut feed.caught_up);
    feed.entries.push_back(Entry { message: Arc::new(message), next_for });
    publish(feed, true);
}

fn latest<T>(feed: &InnerMutex<Feed<T>>) -> Option<Arc<T>> {
    feed.lock().entries.back().map(|entry| Arc::clone(&entry.message))
}

impl<T> Clone for Writer<T> {
    fn clone(&self) -> Self {
        self.0.lock().senders += 1;
        Self(Arc::clone(&self.0))
    }
}

impl<T> Drop for Writer<T> {
    fn drop(&mut self) {
        let mut feed = self.0.lock();
        feed.senders -= 1;
        if feed.senders == 0 {
            publish(feed, true);
        }
    }
}

/// A receiver's share of a feed. Once it is ready it stays so until it reads, since nobody else
/// moves its position.
pub(super) struct Reader<T> {
    feed: Arc<InnerMutex<Feed<T>>>,
    position: u64,
}

impl<T> Reader<T> {
    /// Starts at `position`, or else at the next message to be sent.
    fn new(shared: &Arc<InnerMutex<Feed<T>>>, position: Option<u64>) -> Self {
        let mut feed = shared.lock();
        let position = position.unwrap_or(feed.end());
        feed.receivers += 1;
        *feed.receivers_at(position) += 1;
        Self { feed: Arc::clone(shared), position }
    }

    /// How many messages were sent that this has not read, including overwritten ones.
    pub(super) fn behind(&self) -> u64 {
        self.feed.lock().end() - self.position
    }

    pub(super) fn latest(&self) -> Option<Arc<T>> {
        latest(&self.feed)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.feed.lock().is_ready(self.position)
    }

    /// Commits `claim` if the reader is ready. Otherwise it is committed once the reader is, and this
    /// gives the key for `unregister`.
    pub(super) fn start(&self, claim: Claim) -> Option<usize> {
        let mut feed = self.feed.lock();
        if feed.is_ready(self.position) {
            // If the claim is too late, `unregister` has nothing to take out.
            return (!claim.commit()).then_some(0);
        }
        Some(feed.waiting_receivers.insert((task::waker(), claim)))
    }

    pub(super) fn unregister(&self, key: usize) {
        let mut feed = self.feed.lock();
        if !feed.is_ready(self.position) {
            feed.waiting_receivers.remove(key);
        }
    }
}

impl<T: Clone> Reader<T> {
    /// Reads what is at the position, and moves past it. Gives `None` if the reader is not ready.
    pub(super) fn try_read(&mut self) -> Option<Next<T>> {
        let feed = self.feed.lock();
        feed.is_ready(self.position).then(|| read(feed, &mut self.position))
    }

    pub(super) fn read_ready(&mut self) -> Next<T> {
        self.try_read().expect("a reader stays ready until it reads")
    }

    /// Waits until the reader is ready, and reads.
    #[inline]
    pub(super) fn read(&mut self) -> Result<Next<T>, Cancelled> {
        spend_budget()?;
        let (mut feed, mut key) = (self.feed.lock(), None);
        while !feed.is_ready(self.position) {
            let key = *key.get_or_insert_with(|| {
                feed.waiting_receivers.insert((task::waker(), Claim::Plain))
            });
            drop(feed);
            let parked = park_for(Cause::Channel);
            feed = self.feed.lock();
            if !feed.is_ready(self.position) {
                parked.inspect_err(|_| drop(feed.waiting_receivers.remove(key)))?;
            }
        }
        Ok(read(feed, &mut self.position))
    }
}

/// Reads for a receiver that is ready, and moves its position on.
#[inline]
fn read<T: Clone>(mut feed: InnerGuard<'_, Feed<T>>, position: &mut u64) -> Next<T> {
    let from = *position;
    if from == feed.end() {
        return Next::Closed;
    }
    // A watch channel's receiver skips to the value that is kept.
    let at = if feed.retained > 0 { feed.oldest } else { from };
    let index = at.checked_sub(feed.oldest);
    let message = index.map(|index| Arc::clone(&feed.entries[index as usize].message));
    *position = feed.oldest.max(at + 1);
    *feed.receivers_at(*position) += 1;
    let left_behind = feed.receivers_at(from);
    *left_behind -= 1;
    // Only the last receiver to leave a position can make room, or make a message spare.
    if *left_behind == 0 {
        publish(feed, false);
    } else {
        drop(feed);
    }
    match message {
        Some(message) => Next::Message(Arc::unwrap_or_clone(message)),
        None => Next::Lagged(*position - from),
    }
}

impl<T> Clone for Reader<T> {
    fn clone(&self) -> Self {
        Self::new(&self.feed, Some(self.position))
    }
}

impl<T> Drop for Reader<T> {
    fn drop(&mut self) {
        let mut feed = self.feed.lock();
        feed.receivers -= 1;
        *feed.receivers_at(self.position) -= 1;
        publish(feed, false);
    }
}
