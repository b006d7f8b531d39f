//! The arms of a `Select` that take nothing when they win: tokens and descriptors.
//!
//! A channel's arm is committed by the peer that serves it. Nobody commits these: a token or a
//! descriptor only ends the wait, and the `Select` then checks them itself.

use std::io;

use crate::engine::descriptor::{Direction, Sock, Watch};
use crate::engine::{Cause, Ticket, admit_or_refuse, nudger, park_for};
use crate::{CancelToken, Cancelled};

/// What one such arm waits for.
pub(super) enum Condition {
    Cancelled(CancelToken),
    Ready(Sock, Direction),
}

/// The index of an arm that can win. The error is the system's refusal to wait for its descriptor.
pub(super) type Outcome = (usize, io::Result<()>);

/// The conditions of one `Select`, in the order of its arms, each with its arm's index.
#[derive(Default)]
pub(super) struct Conditions {
    /// Each token is watched from the first wait on.
    tokens: Vec<(usize, CancelToken, Option<Ticket>)>,
    descriptors: Vec<Watch<usize>>,
    /// Why the last wait for the descriptors failed.
    refusal: Option<io::Error>,
}

impl Conditions {
    pub(super) fn add(&mut self, index: usize, condition: Condition) {
        match condition {
            Condition::Cancelled(token) => self.tokens.push((index, token, None)),
            Condition::Ready(sock, way) => self.descriptors.push(Watch::new(sock, way, index)),
        }
    }

    /// The first arm whose condition holds now.
    pub(super) fn first_met(&mut self) -> Option<Outcome> {
        let token = self.tokens.iter().find(|(_, token, _)| token.is_cancelled());
        let token = token.map(|&(index, ..)| (index, Ok(())));
        token.into_iter().chain(self.first_ready()).min_by_key(|(index, _)| *index)
    }

    fn first_ready(&mut self) -> Option<Outcome> {
        let first = self.descriptors.first()?.data;
        match self.refusal.take().map_or_else(|| Watch::first_ready(&self.descriptors), Err) {
            Ok(ready) => Some((ready?.data, Ok(()))),
            Err(error) => Some((first, Err(error))),
        }
    }

    /// Waits until a condition may hold, or the caller's waker is woken.
    pub(super) fn wait(&mut self) -> Result<(), Cancelled> {
        for (_, token, ticket) in self.tokens.iter_mut().filter(|it| it.2.is_none()) {
            *ticket = token.latch().watch(nudger()).ok();
            if ticket.is_none() {
                return Ok(());
            }
        }
        if self.descriptors.is_empty() {
            return park_for(Cause::Channel);
        }
        self.refusal = Watch::wait(&self.descriptors, admit_or_refuse()?).err();
        Ok(())
    }
}

impl Drop for Conditions {
    fn drop(&mut self) {
        for (_, token, ticket) in &self.tokens {
            ticket.inspect(|ticket| token.latch().unwatch(*ticket));
        }
    }
}
