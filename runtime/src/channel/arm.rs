//! The kinds of arm that a `Select` can have.

use std::borrow::BorrowMut;
use std::io;

use super::choice::Claim;
use super::conditions::Condition;
use super::end::{End, Registration};
use super::ring::Reader;
use crate::engine::base::Ticket;

/// An arm whose closure returns `T`.
pub(super) trait Arm<T> {
    /// Equal for arms of which only the first can ever win.
    fn list_id(&self) -> Option<(usize, bool)> {
        None
    }
    /// What the `Select` must look at for this arm, if no peer commits it.
    fn take_condition(&mut self) -> Option<Condition> {
        None
    }
    /// Says whether the arm has won at once. If not, it is a waiter until `unregister`.
    fn start(&mut self, _claim: Claim) -> bool {
        false
    }
    fn unregister(&mut self) {}
    /// Calls the closure of the arm that has won. Only a descriptor's arm can get an error.
    fn finish(self: Box<Self>, waited: io::Result<()>) -> T;
}

/// A send or a receive on a channel.
pub(super) struct Transfer<'a, M, S, F> {
    pub(super) end: &'a End<M>,
    /// An `Option<M>`, which a receive arm owns and a send arm borrows from the caller.
    pub(super) message: S,
    pub(super) registration: Option<Registration>,
    pub(super) then: F,
}

impl<M, T, S: BorrowMut<Option<M>>, F: FnOnce(Option<M>) -> T> Arm<T> for Transfer<'_, M, S, F> {
    fn list_id(&self) -> Option<(usize, bool)> {
        Some(self.end.list_id())
    }

    fn start(&mut self, claim: Claim) -> bool {
        self.registration = self.end.start(self.message.borrow_mut(), claim);
        self.registration.is_none()
    }

    fn unregister(&mut self) {
        if let Some(registration) = self.registration.take() {
            *self.message.borrow_mut() = self.end.unregister(registration);
        }
    }

    fn finish(mut self: Box<Self>, _: io::Result<()>) -> T {
        (self.then)(self.message.borrow_mut().take())
    }
}

/// A wait for a broadcast or a watch channel. It reads only once it has won.
pub(super) struct Subscription<'a, M, F> {
    pub(super) reader: &'a mut Reader<M>,
    pub(super) ticket: Option<Ticket>,
    pub(super) then: F,
}

impl<M, T, F: FnOnce(&mut Reader<M>) -> T> Arm<T> for Subscription<'_, M, F> {
    fn start(&mut self, claim: Claim) -> bool {
        self.ticket = self.reader.start(claim);
        self.ticket.is_none()
    }

    fn unregister(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.reader.unregister(ticket);
        }
    }

    fn finish(self: Box<Self>, _: io::Result<()>) -> T {
        (self.then)(self.reader)
    }
}

/// A wait for a token or a descriptor.
pub(super) struct Until<F> {
    pub(super) condition: Option<Condition>,
    pub(super) then: F,
}

impl<T, F: FnOnce(io::Result<()>) -> T> Arm<T> for Until<F> {
    fn take_condition(&mut self) -> Option<Condition> {
        self.condition.take()
    }

    fn finish(self: Box<Self>, waited: io::Result<()>) -> T {
        (self.then)(waited)
    }
}
