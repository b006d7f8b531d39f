//! The kinds of arm that a `Select` can have.

use std::borrow::BorrowMut;
use std::io;

use super::choice::Claim;
use super::conditions::Condition;
use super::end::End;
use super::feed::Reader;
use crate::engine::Ticket;

/// An arm whose closure returns `T`.
pub(super) trait Arm<T> {
    /// Takes effect if that needs no wait, and says whether it did. `None` for a descriptor's arm.
    fn try_now(&mut self) -> Option<bool>;
    /// Equal for arms of which only the first can ever win.
    fn list_id(&self) -> Option<(usize, bool)> {
        None
    }
    /// What the `Select` must check for this arm, which no peer will commit.
    fn take_condition(&mut self) -> Option<Condition> {
        None
    }
    /// Wins at once, or else gives the arm's place among the waiters of its channel.
    fn start(&mut self, _claim: Claim) -> Option<Place> {
        unreachable!("a condition has no channel")
    }
    fn unregister(&mut self, _place: Place) {}
    /// Calls the closure of the arm that has won. Only a descriptor's arm can get an error.
    fn finish(&mut self, waited: io::Result<()>) -> T;
}

/// Where an arm is among the waiters of its channel.
pub(super) enum Place {
    InEnd((Ticket, usize)),
    InFeed(usize),
}

fn take<F>(then: &mut Option<F>) -> F {
    then.take().expect("an arm wins once")
}

/// A send or a receive on a channel.
pub(super) struct Transfer<'a, M, S, F> {
    pub(super) end: &'a End<M>,
    /// An `Option<M>`, which a receive arm owns and a send arm borrows from the caller.
    pub(super) message: S,
    pub(super) then: Option<F>,
}

impl<M, T, S: BorrowMut<Option<M>>, F: FnOnce(Option<M>) -> T> Arm<T> for Transfer<'_, M, S, F> {
    fn try_now(&mut self) -> Option<bool> {
        Some(self.end.try_transfer(self.message.borrow_mut()))
    }

    fn list_id(&self) -> Option<(usize, bool)> {
        Some(self.end.list_id())
    }

    fn start(&mut self, claim: Claim) -> Option<Place> {
        self.end.start(self.message.borrow_mut(), claim).map(Place::InEnd)
    }

    fn unregister(&mut self, place: Place) {
        if let Place::InEnd(place) = place {
            *self.message.borrow_mut() = self.end.unregister(place);
        }
    }

    fn finish(&mut self, _: io::Result<()>) -> T {
        take(&mut self.then)(self.message.borrow_mut().take())
    }
}

/// A wait for a broadcast or a watch channel. It reads only once it has won.
pub(super) struct Subscription<'a, M, F> {
    pub(super) reader: &'a mut Reader<M>,
    pub(super) then: Option<F>,
}

impl<M, T, F: FnOnce(&mut Reader<M>) -> T> Arm<T> for Subscription<'_, M, F> {
    fn try_now(&mut self) -> Option<bool> {
        Some(self.reader.is_ready())
    }

    fn start(&mut self, claim: Claim) -> Option<Place> {
        self.reader.start(claim).map(Place::InFeed)
    }

    fn unregister(&mut self, place: Place) {
        if let Place::InFeed(key) = place {
            self.reader.unregister(key);
        }
    }

    fn finish(&mut self, _: io::Result<()>) -> T {
        take(&mut self.then)(self.reader)
    }
}

/// A wait for a token or a descriptor.
pub(super) struct Until<F> {
    pub(super) condition: Option<Condition>,
    pub(super) then: Option<F>,
}

impl<T, F: FnOnce(io::Result<()>) -> T> Arm<T> for Until<F> {
    fn try_now(&mut self) -> Option<bool> {
        match &self.condition {
            Some(Condition::Cancelled(token)) => Some(token.is_cancelled()),
            _ => None,
        }
    }

    fn take_condition(&mut self) -> Option<Condition> {
        self.condition.take()
    }

    fn finish(&mut self, waited: io::Result<()>) -> T {
        take(&mut self.then)(waited)
    }
}
