//! The part of a `block_on` that other threads reach: its waker, and the deadlines of its `Sleep`s.
//!
//! The caller leaves its own waker under the same hold of the lock in which it finds that the future has
//! not been woken. So a wake either comes before that check, or finds the caller's waker.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use crate::engine::{InnerMutex, nudger};

/// A deadline, and a number that tells equal ones apart.
pub(super) type TimerKey = (Instant, u64);

/// A future's wakers are a user's code, so none is cloned, woken or dropped while the lock is held.
#[derive(Default)]
pub(super) struct Signal(InnerMutex<State>);

#[derive(Default)]
struct State {
    /// The future is due a poll. The task's own wake would not do: a green wait that the future makes
    /// while it is polled could use it up.
    woken: bool,
    /// A waker has been used up in a wake. Its owner no longer shows in the count of references.
    has_lost_a_waker: bool,
    /// What ends the caller's wait, and `None` outside one. After a wait the caller fires entries, which wake
    /// this signal. If that nudged a plain thread, its next wait would end at once, and it would spin.
    caller: Option<Waker>,
    /// The earliest deadline in `timers`, which spares each wait a search of the tree.
    earliest: Option<Instant>,
    timers: BTreeMap<TimerKey, Waker>,
}

/// What a wait has found at its end.
pub(super) struct News {
    /// The future has been woken. The signal forgets the wake as it reports it here.
    pub(super) is_woken: bool,
    pub(super) earliest_timer: Option<Instant>,
}

impl State {
    fn take_news(&mut self) -> News {
        News { is_woken: mem::take(&mut self.woken), earliest_timer: self.earliest }
    }

    /// Gives what was filed under `key` before.
    fn replace_timer(&mut self, key: TimerKey, waker: Option<Waker>) -> Option<Waker> {
        let old = match waker {
            Some(waker) => self.timers.insert(key, waker),
            None => self.timers.remove(&key),
        };
        self.earliest = self.timers.keys().next().map(|&(deadline, _)| deadline);
        old
    }
}

impl Signal {
    /// Calls `suspend` with the earliest timer, unless the future has been woken. A wake ends its wait.
    #[inline]
    pub(super) fn wait(&self, suspend: impl FnOnce(Option<Instant>)) -> News {
        // Made anew for each wait: a future that emits from a generator may go on in another task.
        let caller = nudger();
        let mut state = self.0.lock();
        if !state.woken {
            state.caller = Some(caller);
            let earliest = state.earliest;
            drop(state);
            suspend(earliest);
            state = self.0.lock();
            state.caller = None;
        }
        state.take_news()
    }

    fn raise(&self, uses_up_waker: bool) {
        let mut state = self.0.lock();
        state.woken = true;
        state.has_lost_a_waker |= uses_up_waker;
        let caller = state.caller.take();
        drop(state);
        caller.into_iter().for_each(Waker::wake);
    }

    pub(super) fn take_wake(&self) -> bool {
        mem::take(&mut self.0.lock().woken)
    }

    /// Whether anything but the reactor, which holds the signal twice, waits to wake it or has done so.
    #[cfg(feature = "tokio")]
    pub(super) fn has_had_other_wakers(self: &Arc<Self>) -> bool {
        // A wake sets the flag under the lock, and only then gives up its reference.
        let state = self.0.lock();
        state.has_lost_a_waker || Arc::strong_count(self) > 2
    }

    pub(super) fn set_timer(&self, key: TimerKey, waker: &Waker) {
        if !self.0.lock().timers.get(&key).is_some_and(|filed| filed.will_wake(waker)) {
            let waker = waker.clone();
            let _replaced = self.0.lock().replace_timer(key, Some(waker));
        }
    }

    pub(super) fn remove_timer(&self, key: TimerKey) {
        let _removed = self.0.lock().replace_timer(key, None);
    }

    /// Wakes and removes the timers that are due.
    pub(super) fn fire_timers(&self, is_due: impl Fn(Instant) -> bool) {
        let pop = || {
            let mut state = self.0.lock();
            let key = *state.timers.keys().next().filter(|(deadline, _)| is_due(*deadline))?;
            state.replace_timer(key, None)
        };
        while let Some(waker) = pop() {
            waker.wake();
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise(true);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise(false);
    }
}
