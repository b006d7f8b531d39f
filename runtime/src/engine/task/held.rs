//! The locks of `withy::sync` that one coroutine holds, which the search for a deadlock needs.

use std::cell::Cell;

/// The locks' addresses, with 0 in a free place. A lock that finds no place goes unrecorded.
#[derive(Default)]
pub(crate) struct HeldLocks([Cell<usize>; 8]);

impl HeldLocks {
    #[inline]
    pub(crate) fn insert(&self, lock: usize) {
        self.replace(0, lock);
    }

    #[inline]
    pub(crate) fn remove(&self, lock: usize) {
        self.replace(lock, 0);
    }

    #[inline]
    fn replace(&self, old: usize, new: usize) {
        if let Some(place) = self.0.iter().find(|place| place.get() == old) {
            place.set(new);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(Cell::get).filter(|lock| *lock != 0)
    }
}
