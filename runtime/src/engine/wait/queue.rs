//! Waiting for one's turn in a [`WaitList`]: the loop under every lock, semaphore and channel.
//!
//! Whoever serves a waiter hands over what it waits for and takes it off the list, both under the
//! list's lock, and wakes it afterwards. So a waiter that finds itself off the list has been
//! served, even if it was about to give up, and one that takes itself off has been given nothing.

use std::time::Instant;

use super::park::park_regardless;
use crate::engine::base::{Mutex, MutexGuard, Ticket, WaitList};
use crate::engine::task::Cause;
use crate::engine::worker::current;

/// Calls `park` until `ticket` has been served, or until `park` fails and the ticket is withdrawn.
/// Returns with `lock` held, so that the caller can collect what it was handed.
#[inline(always)]
pub(crate) fn wait<S, W, E>(
    lock: &Mutex<S>,
    list: impl Fn(&mut S) -> &mut WaitList<W>,
    ticket: Ticket,
    mut park: impl FnMut() -> Result<(), E>,
) -> (MutexGuard<'_, S>, Result<(), E>) {
    loop {
        let parked = park();
        let mut state = lock.lock();
        let list = list(&mut state);
        if !list.contains(ticket) {
            return (state, Ok(()));
        }
        if parked.is_err() {
            list.remove(ticket);
            return (state, parked);
        }
    }
}

/// The deadline of [`park_until`] has passed.
pub(crate) struct TimedOut;

/// Parks as the twins of std do: deaf to cancelling, and failing only once `deadline` has passed.
pub(crate) fn park_until(cause: Cause, deadline: Option<Instant>) -> Result<(), TimedOut> {
    if deadline.is_some_and(|deadline| current::now() >= deadline) {
        return Err(TimedOut);
    }
    park_regardless(cause.into(), deadline);
    Ok(())
}
