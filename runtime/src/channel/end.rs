//! The state that a channel's ends share, and the one operation on it: a transfer.
//!
//! A transfer works on the caller's *hand*, an `Option<T>`: a send empties it, and a receive fills
//! it. It is *settled* once it has done so, or has found the channel closed and left the hand as it
//! was. One that cannot settle at once puts its hand on a *tray* and waits. A later transfer from the
//! other side then does the work of both, so no newcomer can overtake a waiter.
//!
//! Receivers wait only while the buffer is empty, and senders only while it is full. The exception is
//! an arm whose `Select` is decided: whoever meets it takes it off the list, and leaves its tray alone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::{iter, mem};

use slab::Slab;

use super::choice::{Claim, Pairing};
use crate::primitives::Lock;
use crate::wait_list::{Ticket, WaitList};
use crate::{task, turn};

/// An empty buffer, or set of trays, with room for more than this gives its memory back.
const KEPT_ROOM: usize = 1024;

#[derive(Clone, Copy)]
enum Side {
    Send,
    Recv,
}

struct State<T> {
    buffer: VecDeque<T>,
    capacity: usize,
    /// Only the waiter that added a tray removes it.
    trays: Slab<Option<T>>,
    senders: Party,
    receivers: Party,
}

/// Everyone on one side of a channel.
struct Party {
    ends: usize,
    waiters: WaitList<Waiter>,
}

struct Waiter {
    waker: Waker,
    claim: Claim,
    tray: usize,
}

/// A waiter whose claim is won.
struct Partner {
    waker: Waker,
    tray: usize,
}

impl From<Waiter> for Partner {
    #[inline(always)]
    fn from(Waiter { waker, tray, .. }: Waiter) -> Self {
        Self { waker, tray }
    }
}

/// Where a transfer waits.
pub(super) struct Place {
    ticket: Ticket,
    tray: usize,
}

enum Attempt {
    /// With the waker of the waiter, if any, that settled along with it.
    Settled(Option<Waker>),
    MustWait,
}

impl Party {
    /// Takes out the first waiter that can still take effect, and wins both its claim and `claim`.
    #[inline(always)]
    fn pop_partner(&mut self, claim: &Claim) -> Option<Partner> {
        let both_free =
            |waiter: &Waiter| matches!((claim, &waiter.claim), (Claim::Free, Claim::Free));
        if self.waiters.is_empty() {
            None
        } else if let Some(waiter) = self.waiters.pop_inline_if(both_free) {
            Some(waiter.into())
        } else {
            self.search_for_partner(claim).map(Partner::from)
        }
    }

    #[inline(never)]
    fn search_for_partner(&mut self, claim: &Claim) -> Option<Waiter> {
        if let Claim::Free = claim {
            return iter::from_fn(|| self.waiters.pop()).find(|waiter| waiter.claim.win());
        }
        loop {
            let (ticket, waiter) =
                self.waiters.iter().find(|(_, waiter)| !waiter.claim.is_rival_of(claim))?;
            match claim.win_with(&waiter.claim) {
                Pairing::Won => return self.waiters.remove(ticket),
                Pairing::Lost => return None,
                Pairing::PartnerLost => drop(self.waiters.remove(ticket)),
            }
        }
    }
}

impl<T> State<T> {
    fn party(&mut self, side: Side) -> &mut Party {
        match side {
            Side::Send => &mut self.senders,
            Side::Recv => &mut self.receivers,
        }
    }

    #[inline]
    fn attempt(&mut self, side: Side, hand: &mut Option<T>, claim: &Claim) -> Attempt {
        match side {
            Side::Send => self.attempt_send(hand, claim),
            Side::Recv => self.attempt_recv(hand, claim),
        }
    }

    #[inline]
    fn attempt_send(&mut self, hand: &mut Option<T>, claim: &Claim) -> Attempt {
        if let Some(receiver) = self.receivers.pop_partner(claim) {
            self.trays[receiver.tray] = hand.take();
            Attempt::Settled(Some(receiver.waker))
        } else if self.receivers.ends == 0 && claim.win() {
            Attempt::Settled(None)
        } else if self.buffer.len() < self.capacity && claim.win() {
            self.buffer.extend(hand.take());
            Attempt::Settled(None)
        } else {
            Attempt::MustWait
        }
    }

    #[inline]
    fn attempt_recv(&mut self, hand: &mut Option<T>, claim: &Claim) -> Attempt {
        if !self.buffer.is_empty() && claim.win() {
            *hand = self.buffer.pop_front();
            let sender = self.senders.pop_partner(&Claim::Free);
            if let Some(sender) = &sender {
                self.buffer.extend(self.trays[sender.tray].take());
            } else if self.buffer.is_empty() && self.buffer.capacity() > KEPT_ROOM {
                self.buffer.shrink_to(KEPT_ROOM);
            }
            Attempt::Settled(sender.map(|sender| sender.waker))
        } else if let Some(sender) = self.senders.pop_partner(claim) {
            *hand = self.trays[sender.tray].take();
            Attempt::Settled(Some(sender.waker))
        } else if self.senders.ends == 0 && claim.win() {
            Attempt::Settled(None)
        } else {
            Attempt::MustWait
        }
    }

    #[inline]
    fn remove_tray(&mut self, tray: usize) -> Option<T> {
        let hand = self.trays.remove(tray);
        if self.trays.is_empty() && self.trays.capacity() > KEPT_ROOM {
            self.trays = Slab::new();
        }
        hand
    }
}

/// A sender's or a receiver's share of a channel. Dropping the last one on a side closes it.
pub(crate) struct End<T> {
    state: Arc<Lock<State<T>>>,
    side: Side,
}

impl<T> End<T> {
    /// The sending and the receiving end of a new channel.
    pub(super) fn pair(capacity: usize) -> (Self, Self) {
        let state = Arc::new(Lock::new(State {
            buffer: VecDeque::new(),
            capacity,
            trays: Slab::new(),
            senders: Party { ends: 1, waiters: WaitList::new() },
            receivers: Party { ends: 1, waiters: WaitList::new() },
        }));
        (Self { state: Arc::clone(&state), side: Side::Send }, Self { state, side: Side::Recv })
    }

    /// Settles a transfer, calling `park` to wait. If that fails first, `hand` is as it was.
    #[inline]
    pub(crate) fn transfer<E>(
        &self,
        hand: &mut Option<T>,
        park: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        let Some(place) = self.offer(hand, Claim::Free) else { return Ok(()) };
        let (mut state, settled) = turn::wait(
            &self.state,
            |state| &mut state.party(self.side).waiters,
            place.ticket,
            park,
        );
        *hand = state.remove_tray(place.tray);
        settled
    }

    /// Settles a transfer if that needs no wait, and says whether it did.
    pub(super) fn try_transfer(&self, hand: &mut Option<T>) -> bool {
        let attempt = self.state.lock().attempt(self.side, hand, &Claim::Free);
        let Attempt::Settled(partner) = attempt else { return false };
        partner.into_iter().for_each(Waker::wake);
        true
    }

    /// Settles a transfer now, or else leaves it waiting at the place that is returned.
    #[inline]
    pub(super) fn offer(&self, hand: &mut Option<T>, claim: Claim) -> Option<Place> {
        let mut state = self.state.lock();
        match state.attempt(self.side, hand, &claim) {
            Attempt::Settled(partner) => {
                drop(state);
                partner.into_iter().for_each(Waker::wake);
                None
            }
            Attempt::MustWait => {
                let tray = state.trays.insert(hand.take());
                let waiter = Waiter { waker: task::waker(), claim, tray };
                Some(Place { ticket: state.party(self.side).waiters.push(waiter), tray })
            }
        }
    }

    /// Ends an offer, settled or not, and gives the hand back.
    pub(super) fn withdraw(&self, place: Place) -> Option<T> {
        let mut state = self.state.lock();
        state.party(self.side).waiters.remove(place.ticket);
        state.remove_tray(place.tray)
    }
}

impl<T> Clone for End<T> {
    fn clone(&self) -> Self {
        self.state.lock().party(self.side).ends += 1;
        Self { state: Arc::clone(&self.state), side: self.side }
    }
}

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.party(self.side).ends -= 1;
        if state.party(self.side).ends > 0 {
            return;
        }
        let (unread, others) = match self.side {
            Side::Send => (VecDeque::new(), &mut state.receivers),
            Side::Recv => (mem::take(&mut state.buffer), &mut state.senders),
        };
        let waiters: Vec<_> = iter::from_fn(|| others.pop_partner(&Claim::Free)).collect();
        drop(state);
        waiters.into_iter().for_each(|waiter| waiter.waker.wake());
        // Last, because a message's destructor may panic, or use this channel.
        drop(unread);
    }
}
