//! The part of a `block_on` that other threads reach: its waker, and the deadlines of its `Sleep`s.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use crate::base::Mutex;
use crate::base::atomic::{AtomicBool, Ordering};
use crate::wait;

/// A deadline, and a number that tells equal ones apart.
pub(super) type TimerKey = (Instant, u64);

/// Wakers are a user's code, so none is woken or dropped while a lock here is held.
pub(super) struct Signal {
    /// The future is due a poll. The task's own wake would not do: a green wait that the future makes
    /// while it is polled could use it up.
    woken: AtomicBool,
    /// Set before each wait: a future that emits from a generator may go on in another task.
    caller: Mutex<Option<Waker>>,
    timers: Mutex<BTreeMap<TimerKey, Waker>>,
}

impl Signal {
    pub(super) fn new() -> Self {
        let (caller, timers) = (Mutex::new(None), Mutex::new(BTreeMap::new()));
        Self { woken: AtomicBool::new(false), caller, timers }
    }

    /// Has the next wake end the caller's wait. Ask `is_woken` after this, and before waiting.
    pub(super) fn listen(&self) {
        *self.caller.lock() = Some(wait::nudger());
    }

    pub(super) fn is_woken(&self) -> bool {
        self.woken.load(Ordering::Acquire)
    }

    pub(super) fn take_wake(&self) -> bool {
        self.woken.swap(false, Ordering::Acquire)
    }

    pub(super) fn set_timer(&self, key: TimerKey, waker: &Waker) {
        if !self.timers.lock().get(&key).is_some_and(|filed| filed.will_wake(waker)) {
            let waker = waker.clone();
            let _replaced = self.timers.lock().insert(key, waker);
        }
    }

    pub(super) fn remove_timer(&self, key: TimerKey) {
        let _removed = self.timers.lock().remove(&key);
    }

    pub(super) fn first_timer(&self) -> Option<TimerKey> {
        self.timers.lock().keys().next().copied()
    }

    /// Wakes and removes the timers that are due.
    pub(super) fn fire_timers(&self, is_due: impl Fn(Instant) -> bool) {
        while let Some(key) = self.first_timer().filter(|(deadline, _)| is_due(*deadline)) {
            let waker = self.timers.lock().remove(&key);
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.woken.swap(true, Ordering::Release) {
            let caller = self.caller.lock().take();
            caller.into_iter().for_each(Waker::wake);
        }
    }
}
