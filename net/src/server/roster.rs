//! The open connections of one server: how many there are, and the token and the task of each.
//!
//! Each connection has a token of its own because a handler enters it for every request: one token
//! for all would have the workers contend for its lock. The roster's lock is taken only as a
//! connection opens, closes, becomes idle and wakes.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use slab::Slab;
use withy_runtime::task::{self, Task, TaskId};
use withy_runtime::{CancelToken, Cancelled};

#[derive(Default)]
pub(super) struct Roster(Mutex<State>);

#[derive(Default)]
struct State {
    tokens: Slab<(CancelToken, Option<Task>)>,
    /// The tasks that wait for a connection to end. Each counts and files its waker under one hold of the
    /// lock, so no ending is missed.
    waiters: BTreeMap<Option<TaskId>, Waker>,
    is_draining: bool,
}

/// A connection's place in the roster, given up on drop.
pub(super) struct Entry<'roster> {
    roster: &'roster Roster,
    key: usize,
    token: CancelToken,
}

impl Roster {
    /// Takes a place, unless there are `most` connections already.
    pub(super) fn enter(&self, most: usize) -> Option<Entry<'_>> {
        let (token, mut state) = (CancelToken::new(), self.lock());
        if state.tokens.len() >= most {
            return None;
        } else if state.is_draining {
            token.cancel();
        }
        Some(Entry { roster: self, key: state.tokens.insert((token.clone(), None)), token })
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
            let id = task::current().map(|task| task.id());
            state.waiters.insert(id, task::waker());
            drop(state);
            task::park().inspect_err(|_| drop(self.lock().waiters.remove(&id)))?;
        }
    }

    /// Cancels each connection's token, and those of later ones.
    pub(super) fn cancel_tokens(&self) {
        let mut state = self.lock();
        state.is_draining = true;
        state.tokens.iter().for_each(|(_, (token, _))| token.cancel());
    }

    pub(super) fn task_names(&self, most: usize) -> Vec<String> {
        let state = self.lock();
        let tasks = state.tokens.iter().filter_map(|(_, (_, task))| task.as_ref());
        tasks.take(most).map(Task::to_string).collect()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry<'_> {
    pub(super) fn token(&self) -> &CancelToken {
        &self.token
    }

    /// Notes which task serves the connection, if any does.
    pub(super) fn set_task(&self, task: Option<Task>) {
        self.roster.lock().tokens[self.key].1 = task;
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let mut state = self.roster.lock();
        state.tokens.remove(self.key);
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        waiters.into_values().for_each(Waker::wake);
    }
}
