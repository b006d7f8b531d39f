//! A worker's timers.
//!
//! A task has one entry at most, which outlasts its wait. It is filed again only when it fires early
//! or an earlier deadline comes, so a timeout that never expires costs two stores.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use super::fiber::Fiber;
use super::worker::Worker;

/// A deadline, and the turn at which it was set, which keeps equal ones apart and in order.
type Slot = (Instant, u64);

/// A task's side of its timer.
#[derive(Default)]
pub(super) struct Timer {
    /// When its present wait ends.
    wanted: Cell<Option<Slot>>,
    /// Where its entry is. Never later than `wanted`.
    filed: Cell<Option<Slot>>,
}

impl Timer {
    #[inline]
    pub(super) fn clear(&self) {
        self.wanted.set(None);
    }
}

#[derive(Default)]
pub(super) struct Timers {
    entries: RefCell<BTreeMap<Slot, Rc<Fiber>>>,
}

impl Worker {
    #[inline]
    pub(super) fn set_timer(&self, task: &Fiber, deadline: Instant) {
        let wanted = (deadline, self.turn());
        task.timer.wanted.set(Some(wanted));
        if task.timer.filed.get().is_none_or(|filed| wanted < filed) {
            self.timers.remove(task);
            self.timers.file(wanted, self.fibers.share(task));
        }
    }
}

impl Timers {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    fn file(&self, slot: Slot, task: Rc<Fiber>) {
        task.timer.filed.set(Some(slot));
        self.entries.borrow_mut().insert(slot, task);
    }

    #[inline]
    pub(super) fn remove(&self, task: &Fiber) {
        if let Some(filed) = task.timer.filed.take() {
            self.entries.borrow_mut().remove(&filed);
        }
    }

    /// When the first entry fires, which may be too early for its task.
    #[inline]
    pub(super) fn earliest(&self) -> Option<Instant> {
        self.entries.borrow().first_key_value().map(|((deadline, _), _)| *deadline)
    }

    /// The first deadline that a task is really waiting for.
    pub(super) fn earliest_wanted(&self) -> Option<Instant> {
        while let Some((slot, task)) =
            self.pop_if(|slot, task| task.timer.wanted.get() != Some(slot))
        {
            self.settle(slot, task);
        }
        self.earliest()
    }

    /// Calls `wake` for each task whose deadline has come, in the order of the deadlines.
    #[inline(never)]
    pub(super) fn expire(&self, now: Instant, wake: impl Fn(Rc<Fiber>)) {
        while let Some((slot, task)) = self.pop_if(|(deadline, _), _| deadline <= now) {
            if let Some(task) = self.settle(slot, task) {
                wake(task);
            }
        }
    }

    fn pop_if(&self, test: impl Fn(Slot, &Fiber) -> bool) -> Option<(Slot, Rc<Fiber>)> {
        let mut entries = self.entries.borrow_mut();
        let first = entries.first_entry()?;
        test(*first.key(), first.get()).then(|| first.remove_entry())
    }

    /// Takes an entry that has left `slot`. Gives its task back if that is when it wanted to wake.
    fn settle(&self, slot: Slot, task: Rc<Fiber>) -> Option<Rc<Fiber>> {
        task.timer.filed.set(None);
        let wanted = task.timer.wanted.get()?;
        if wanted == slot {
            return Some(task);
        }
        self.file(wanted, task);
        None
    }
}
