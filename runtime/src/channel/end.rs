//! The state that a channel's ends share, and the one operation on it: a transfer.
//!
//! A transfer is a send or a receive. It works on the caller's `message: &mut Option<T>`, which a
//! send empties and a receive fills. It is complete once it has done so, or has found the channel
//! closed and left `message` as it was. A transfer that must wait moves `message` into a slot of the
//! channel. The next transfer in the other direction, its peer, completes both, so no newcomer can
//! overtake a waiter.
//!
//! Receivers wait only while the buffer is empty, and senders only while it is full. The exception is
//! an arm of a `Select` that is decided already: a peer takes it off the list, and leaves its slot alone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::{iter, mem};

use slab::Slab;

use super::choice::{Claim, Pairing};
use crate::engine::{InnerMutex, Ticket, WaitList, wait_in_list};
use crate::task;

/// An empty buffer, or table of slots, with room for more than this gives its memory back.
const MAX_IDLE_CAPACITY: usize = 1024;

#[derive(Clone, Copy)]
enum Direction {
    Send,
    Recv,
}

struct State<T> {
    buffer: VecDeque<T>,
    capacity: usize,
    /// The messages of waiting transfers. Only the waiter that added a slot removes it.
    slots: Slab<Option<T>>,
    senders: Side,
    receivers: Side,
}

/// The senders of a channel, or its receivers.
struct Side {
    /// How many `End`s are alive.
    ends: usize,
    waiters: WaitList<Waiter>,
}

struct Waiter {
    waker: Waker,
    claim: Claim,
    slot: usize,
}

/// A waiter whose claim is committed.
struct Peer {
    waker: Waker,
    slot: usize,
}

enum Attempt {
    /// With the waker of the peer, if one was completed too.
    Complete(Option<Waker>),
    MustWait,
}

impl Side {
    /// Takes out the first waiter that can still take effect, and commits both it and `claim`.
    #[inline(always)]
    fn pop_peer(&mut self, claim: &Claim) -> Option<Peer> {
        let both_plain = |it: &Waiter| matches!((claim, &it.claim), (Claim::Plain, Claim::Plain));
        let peer = |Waiter { waker, slot, .. }| Peer { waker, slot };
        match self.waiters.pop_inline_if(both_plain) {
            Some(waiter) => Some(peer(waiter)),
            None if self.waiters.is_empty() => None,
            None => self.search_for_peer(claim).map(peer),
        }
    }

    #[inline(never)]
    fn search_for_peer(&mut self, claim: &Claim) -> Option<Waiter> {
        if let Claim::Plain = claim {
            return iter::from_fn(|| self.waiters.pop()).find(|waiter| waiter.claim.commit());
        }
        // A `Select` has few arms in this list, so each search skips few waiters.
        loop {
            let (ticket, waiter) =
                self.waiters.iter().find(|(_, waiter)| !waiter.claim.is_same_select(claim))?;
            match claim.commit_with(&waiter.claim) {
                Pairing::Committed => return self.waiters.remove(ticket),
                Pairing::TooLate => return None,
                Pairing::PeerTooLate => drop(self.waiters.remove(ticket)),
            }
        }
    }
}

impl<T> State<T> {
    fn side(&mut self, direction: Direction) -> &mut Side {
        match direction {
            Direction::Send => &mut self.senders,
            Direction::Recv => &mut self.receivers,
        }
    }

    /// Inlined, so that the compiler knows the direction.
    #[inline(always)]
    fn attempt(&mut self, direction: Direction, message: &mut Option<T>, claim: &Claim) -> Attempt {
        match direction {
            Direction::Send => self.attempt_send(message, claim),
            Direction::Recv => self.attempt_recv(message, claim),
        }
    }

    #[inline(always)]
    fn attempt_send(&mut self, message: &mut Option<T>, claim: &Claim) -> Attempt {
        if let Some(receiver) = self.receivers.pop_peer(claim) {
            self.slots[receiver.slot] = message.take();
            Attempt::Complete(Some(receiver.waker))
        } else if self.receivers.ends == 0 && claim.commit() {
            Attempt::Complete(None)
        } else if self.buffer.len() < self.capacity && claim.commit() {
            self.buffer.extend(message.take());
            Attempt::Complete(None)
        } else {
            Attempt::MustWait
        }
    }

    #[inline(always)]
    fn attempt_recv(&mut self, message: &mut Option<T>, claim: &Claim) -> Attempt {
        if !self.buffer.is_empty() && claim.commit() {
            *message = self.buffer.pop_front();
            let sender = self.senders.pop_peer(&Claim::Plain);
            if let Some(sender) = &sender {
                self.buffer.extend(self.slots[sender.slot].take());
            } else if self.buffer.is_empty() && self.buffer.capacity() > MAX_IDLE_CAPACITY {
                self.buffer.shrink_to(MAX_IDLE_CAPACITY);
            }
            Attempt::Complete(sender.map(|sender| sender.waker))
        } else if let Some(sender) = self.senders.pop_peer(claim) {
            *message = self.slots[sender.slot].take();
            Attempt::Complete(Some(sender.waker))
        } else if self.senders.ends == 0 && claim.commit() {
            Attempt::Complete(None)
        } else {
            Attempt::MustWait
        }
    }

    #[inline]
    fn remove_slot(&mut self, slot: usize) -> Option<T> {
        let message = self.slots.remove(slot);
        if self.slots.is_empty() && self.slots.capacity() > MAX_IDLE_CAPACITY {
            self.slots = Slab::new();
        }
        message
    }
}

/// A sender's or a receiver's share of a channel. Dropping the last one on a side closes it.
pub(crate) struct End<T> {
    state: Arc<InnerMutex<State<T>>>,
    direction: Direction,
}

impl<T> End<T> {
    /// The sending and the receiving end of a new channel.
    pub(super) fn pair(capacity: usize) -> (Self, Self) {
        let state = Arc::new(InnerMutex::new(State {
            buffer: VecDeque::new(),
            capacity,
            slots: Slab::new(),
            senders: Side { ends: 1, waiters: WaitList::new() },
            receivers: Side { ends: 1, waiters: WaitList::new() },
        }));
        (
            Self { state: Arc::clone(&state), direction: Direction::Send },
            Self { state, direction: Direction::Recv },
        )
    }

    /// Completes a transfer, calling `park` to wait. If that fails first, `message` is as it was.
    #[inline(always)]
    pub(crate) fn transfer<E>(
        &self,
        message: &mut Option<T>,
        park: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let Some((ticket, slot)) = self.start(message, Claim::Plain) else { return Ok(()) };
        let (mut state, completed) = wait_in_list(
            &self.state,
            |state| &mut state.side(self.direction).waiters,
            ticket,
            park,
        );
        *message = state.remove_slot(slot);
        completed
    }

    /// Completes a transfer if that needs no wait, and says whether it did.
    #[inline]
    pub(super) fn try_transfer(&self, message: &mut Option<T>) -> bool {
        let attempt = self.state.lock().attempt(self.direction, message, &Claim::Plain);
        let Attempt::Complete(peer) = attempt else { return false };
        peer.into_iter().for_each(Waker::wake);
        true
    }

    /// Completes a transfer now, or else registers it as a waiter and gives its ticket and its slot.
    #[inline(always)]
    pub(super) fn start(&self, message: &mut Option<T>, claim: Claim) -> Option<(Ticket, usize)> {
        let mut state = self.state.lock();
        match state.attempt(self.direction, message, &claim) {
            Attempt::Complete(peer) => {
                drop(state);
                peer.into_iter().for_each(Waker::wake);
                None
            }
            Attempt::MustWait => {
                let slot = state.slots.insert(message.take());
                let (waker, waiters) = (task::waker(), &mut state.side(self.direction).waiters);
                let ticket = waiters.push_with(|| Waiter { waker, claim, slot });
                Some((ticket, slot))
            }
        }
    }

    /// Ends a registration, complete or not, and returns what its slot holds.
    pub(super) fn unregister(&self, (ticket, slot): (Ticket, usize)) -> Option<T> {
        let mut state = self.state.lock();
        state.side(self.direction).waiters.remove(ticket);
        state.remove_slot(slot)
    }

    /// Equal for the ends that wait in the same list: those of one channel and direction.
    pub(super) fn list_id(&self) -> (usize, bool) {
        (Arc::as_ptr(&self.state).addr(), matches!(self.direction, Direction::Send))
    }

    /// How many transfers wait in this end's direction.
    pub(super) fn waiting(&self) -> usize {
        self.state.lock().side(self.direction).waiters.len()
    }
}

impl<T> Clone for End<T> {
    fn clone(&self) -> Self {
        self.state.lock().side(self.direction).ends += 1;
        Self { state: Arc::clone(&self.state), direction: self.direction }
    }
}

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.side(self.direction).ends -= 1;
        if state.side(self.direction).ends > 0 {
            return;
        }
        let (unread, others) = match self.direction {
            Direction::Send => (VecDeque::new(), &mut state.receivers),
            Direction::Recv => (mem::take(&mut state.buffer), &mut state.senders),
        };
        let waiters: Vec<_> = iter::from_fn(|| others.pop_peer(&Claim::Plain)).collect();
        drop(state);
        waiters.into_iter().for_each(|waiter| waiter.waker.wake());
        // Last, because a message's destructor may panic, or use this channel.
        drop(unread);
    }
}
