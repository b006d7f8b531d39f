//! The open connections of one server: how many there are, and the token of each.
//!
//! Each connection has a token of its own because a handler enters it for every request: one token
//! for all would have the workers contend for its lock. The roster's lock is taken only as a
//! connection opens and closes.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use slab::Slab;
use withy_runtime::{CancelToken, Cancelled, task};

#[derive(Default)]
pub(super) struct Roster(Mutex<State>);

#[derive(Default)]
struct State {
    tokens: Slab<CancelToken>,
    /// The accepting task, while it waits for a connection to end. It counts and files this under
    /// one hold of the lock, so no ending is missed.
    waiter: Option<Waker>,
}

/// A connection's place in the roster, given up on drop.
pub(super) struct Entry<'roster> {
    roster: &'roster Roster,
    key: usize,
    token: CancelToken,
}

impl Roster {
    pub(super) fn enter(&self) -> Entry<'_> {
        let token = CancelToken::new();
        let key = self.lock().tokens.insert(token.clone());
        Entry { roster: self, key, token }
    }

    pub(super) fn len(&self) -> usize {
        self.lock().tokens.len()
    }

    pub(super) fn wait_for_fewer_than(&self, count: usize) -> Result<(), Cancelled> {
        loop {
            let mut state = self.lock();
            if state.tokens.len() < count {
                return Ok(());
            }
            state.waiter = Some(task::waker());
            drop(state);
            task::park()?;
        }
    }

    pub(super) fn cancel_tokens(&self) {
        self.lock().tokens.iter().for_each(|(_, token)| token.cancel());
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry<'_> {
    pub(super) fn token(&self) -> &CancelToken {
        &self.token
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let mut state = self.roster.lock();
        state.tokens.remove(self.key);
        let waiter = state.waiter.take();
        drop(state);
        if let Some(waiter) = waiter {
            waiter.wake();
        }
    }
}
