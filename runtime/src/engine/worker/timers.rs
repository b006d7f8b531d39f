//! A worker's timers.
//!
//! A waiter has one entry at most, which outlasts its wait. It is filed again only when it fires early
//! or an earlier deadline comes, so a timeout that never expires costs two stores.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Instant;

/// A deadline, and a sequence number that keeps equal ones apart and in order.
type Due = (Instant, u64);

/// The part of a timer that its waiter carries.
#[derive(Default)]
pub(crate) struct Timer {
    /// When its present wait ends.
    wanted: Cell<Option<Due>>,
    /// Where its entry is. Never later than `wanted`.
    filed: Cell<Option<Due>>,
}

impl Timer {
    #[inline]
    pub(crate) fn clear(&self) {
        self.wanted.set(None);
    }
}

pub(crate) trait Timed: Clone {
    fn timer(&self) -> &Timer;
}

pub(crate) struct Timers<T> {
    entries: RefCell<BTreeMap<Due, T>>,
}

impl<T: Timed> Timers<T> {
    pub(crate) fn new() -> Self {
        Self { entries: RefCell::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    /// `sequence` must grow from call to call.
    pub(crate) fn set(&self, waiter: &T, deadline: Instant, sequence: u64) {
        let wanted = (deadline, sequence);
        waiter.timer().wanted.set(Some(wanted));
        if waiter.timer().filed.get().is_none_or(|filed| wanted < filed) {
            self.remove(waiter);
            self.file(wanted, waiter.clone());
        }
    }

    fn file(&self, due: Due, waiter: T) {
        waiter.timer().filed.set(Some(due));
        self.entries.borrow_mut().insert(due, waiter);
    }

    #[inline]
    pub(crate) fn remove(&self, waiter: &T) {
        if let Some(filed) = waiter.timer().filed.take() {
            self.unfile(filed);
        }
    }

    #[inline(never)]
    fn unfile(&self, due: Due) {
        self.entries.borrow_mut().remove(&due);
    }

    /// When the first entry fires, which may be too early for its waiter.
    pub(crate) fn earliest(&self) -> Option<Instant> {
        self.entries.borrow().first_key_value().map(|((deadline, _), _)| *deadline)
    }

    /// The first deadline that someone is really waiting for.
    pub(crate) fn earliest_wanted(&self) -> Option<Instant> {
        while let Some((due, waiter)) = self.pop_if(|due, timer| timer.wanted.get() != Some(due)) {
            self.settle(due, waiter);
        }
        self.earliest()
    }

    /// Calls `wake` for each waiter whose deadline has come, in the order of the deadlines.
    pub(crate) fn expire(&self, now: Instant, wake: impl Fn(T)) {
        while let Some((due, waiter)) = self.pop_if(|(deadline, _), _| deadline <= now) {
            self.settle(due, waiter).map(&wake);
        }
    }

    /// The waiters whose deadline has come, from among the first `most` entries, which stay where they are.
    pub(crate) fn due(&self, now: Instant, most: usize) -> Vec<T> {
        let is_due = |it: &&T| it.timer().wanted.get().is_some_and(|(deadline, _)| deadline <= now);
        let entries = self.entries.borrow();
        entries
            .range(..=(now, u64::MAX))
            .take(most)
            .map(|(_, it)| it)
            .filter(is_due)
            .cloned()
            .collect()
    }

    fn pop_if(&self, test: impl Fn(Due, &Timer) -> bool) -> Option<(Due, T)> {
        let mut entries = self.entries.borrow_mut();
        let first = entries.first_entry()?;
        test(*first.key(), first.get().timer()).then(|| first.remove_entry())
    }

    /// Deals with an entry that was filed at `due`. Gives its waiter back if that is when it wants to wake.
    fn settle(&self, due: Due, waiter: T) -> Option<T> {
        waiter.timer().filed.set(None);
        let wanted = waiter.timer().wanted.get()?;
        if wanted == due {
            return Some(waiter);
        }
        self.file(wanted, waiter);
        None
    }
}
