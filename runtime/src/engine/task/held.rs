//! The locks of `withy::sync` that one coroutine holds, which the search for a deadlock needs.
//!
//! A guard can move to another coroutine of its thread: a generator or a local task. Its drop there cannot
//! reach the list of the coroutine that took it, which may have ended. So such a drop voids every list of
//! the thread. A deadlock may then go unreported, but no lock counts as held after its release.

use std::cell::Cell;

thread_local! {
    /// How many guards this thread has dropped outside the coroutine that took them.
    static STRAYS: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub(crate) struct HeldLocks {
    /// The locks' addresses, with 0 in a free place. A lock that finds no place goes unrecorded.
    places: [Cell<usize>; 8],
    /// The places are void once `STRAYS` differs from this.
    strays: Cell<usize>,
}

impl HeldLocks {
    #[inline]
    fn places(&self) -> &[Cell<usize>] {
        if self.strays.get() != STRAYS.get() {
            self.clear();
        }
        &self.places
    }

    #[cold]
    fn clear(&self) {
        self.strays.set(STRAYS.get());
        self.places.iter().for_each(|place| place.set(0));
    }

    #[inline]
    pub(crate) fn replace(&self, old: usize, new: usize) {
        if let Some(place) = self.places().iter().find(|place| place.get() == old) {
            place.set(new);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        self.places().iter().map(Cell::get).filter(|lock| *lock != 0)
    }

    pub(crate) fn void_all() {
        STRAYS.set(STRAYS.get() + 1);
    }
}
