//! How the wakers of a task that has moved still reach it.
//!
//! A waker holds a key, which names a slot on one worker. When the task leaves, that slot stays
//! reserved, and its worker forwards wakes to the task's [`Whereabouts`]. Those are unknown while the
//! task is in the mail, and a wake is then dropped. That loses nothing, since the task arrives as if
//! woken. It also sees what the waker wrote: the forwarder found `None` under the lock of the whereabouts,
//! and the new worker takes that lock afterwards, before it runs the task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::base::Mutex;
use crate::engine::worker::Key;

/// A task's present key, or `None` while it is on its way.
#[derive(Clone, Default)]
pub(super) struct Whereabouts(Arc<Mutex<Option<Key>>>);

impl Whereabouts {
    pub(super) fn get(&self) -> Option<Key> {
        *self.0.lock()
    }

    pub(super) fn set(&self, key: Option<Key>) {
        *self.0.lock() = key;
    }
}

/// What a task carries from its first move on.
pub(super) struct Trail {
    pub(super) whereabouts: Whereabouts,
    /// Its keys on other workers: one for each at most, since it takes its old slot when it returns.
    pub(super) old_keys: Vec<Key>,
    pub(super) moved_at: Instant,
    /// How long it stays before it may follow a waker again.
    pub(super) stay: Duration,
}
