//! The arms of a `Select` that take nothing when they win: tokens and descriptors.
//!
//! A channel's arm is committed by the peer that serves it. Nobody commits these: a token or a
//! descriptor only ends the wait, and the `Select` then looks at them itself.

use std::io;
use std::time::Duration;

use crate::engine::base::Ticket;
use crate::engine::driver::Registration;
use crate::engine::sys::{self, Direction, Sock};
use crate::engine::task::Cause;
use crate::engine::wait::{self, CancelToken, Cancelled};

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
    descriptors: Vec<(usize, Registration, Direction)>,
    /// Why the last wait for the descriptors failed.
    refusal: Option<io::Error>,
}

impl Conditions {
    pub(super) fn add(&mut self, index: usize, condition: Condition) {
        match condition {
            Condition::Cancelled(token) => self.tokens.push((index, token, None)),
            Condition::Ready(sock, direction) => {
                self.descriptors.push((index, Registration::new(sock), direction));
            }
        }
    }

    /// The first arm whose condition holds now.
    #[inline]
    pub(super) fn first_met(&mut self) -> Option<Outcome> {
        let token = self.tokens.iter().find(|(_, token, _)| token.is_cancelled());
        let token = token.map(|&(index, ..)| (index, Ok(())));
        token.into_iter().chain(self.first_ready()).min_by_key(|(index, _)| *index)
    }

    /// Only poll(2) decides, so that an early wake never passes for readiness.
    fn first_ready(&mut self) -> Option<Outcome> {
        let &(first, ..) = self.descriptors.first()?;
        let socks = self.descriptors.iter().map(|(_, it, direction)| (it.sock, *direction));
        let closed = self.descriptors.iter().position(|(_, it, _)| it.is_closed());
        match self.refusal.take().map_or_else(|| sys::poll(socks, Some(Duration::ZERO)), Err) {
            Ok(ready) => ready.or(closed).map(|place| (self.descriptors[place].0, Ok(()))),
            Err(error) => Some((first, Err(error))),
        }
    }

    /// Waits until a condition may hold, or the caller's waker is woken.
    pub(super) fn wait(&mut self) -> Result<(), Cancelled> {
        for (_, token, ticket) in self.tokens.iter_mut().filter(|it| it.2.is_none()) {
            *ticket = token.latch().watch(wait::nudger()).ok();
            if ticket.is_none() {
                return Ok(());
            }
        }
        if self.descriptors.is_empty() {
            return wait::park_for(Cause::Channel);
        }
        let any: Vec<_> = self.descriptors.iter().map(|(_, it, way)| (it, *way)).collect();
        self.refusal = wait::wait_for_any(&any, wait::admit_or_refuse()?).err();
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
