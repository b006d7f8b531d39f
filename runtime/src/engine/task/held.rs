//! The locks of `withy::sync` that one coroutine holds, which the search for a deadlock needs.
//!
//! A guard can move to another coroutine of its thread: a generator or a local task. Its drop there cannot
//! reach the list of the coroutine that took it, which may have ended. So such a drop voids every list of
//! the thread. A deadlock may then go unreported, but no lock counts as held after its release.

use std::cell::Cell;
use std::ptr;

use super::ambient::Ambient;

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
            self.strays.set(STRAYS.get());
            self.places.iter().for_each(|place| place.set(0));
        }
        &self.places
    }

    #[inline]
    fn replace(&self, old: usize, new: usize) {
        if let Some(place) = self.places().iter().find(|place| place.get() == old) {
            place.set(new);
        }
    }
}

/// A lock's entry in the list of the coroutine that took it.
#[derive(Clone, Copy)]
pub(crate) struct HeldLock {
    /// The address of that list.
    list: usize,
}

impl HeldLock {
    /// Notes that the caller has taken the lock at this address.
    #[inline]
    pub(crate) fn note(lock: usize) -> Self {
        Ambient::with(|Ambient { held_locks, .. }| {
            held_locks.replace(0, lock);
            Self { list: ptr::from_ref(held_locks).addr() }
        })
    }

    #[inline]
    pub(crate) fn release(self, lock: usize) {
        Ambient::with(|Ambient { held_locks, .. }| {
            if ptr::from_ref(held_locks).addr() == self.list {
                held_locks.replace(lock, 0);
            } else {
                STRAYS.set(STRAYS.get() + 1);
            }
        });
    }

    /// The locks that the caller holds, with those of whoever is running its generator.
    #[allow(unsafe_code)]
    pub(crate) fn all() -> smallvec::SmallVec<[usize; 4]> {
        Ambient::with(|own| {
            // SAFETY: nothing here runs a user's code.
            let outwards = std::iter::successors(Some(own), |it| unsafe { it.resumer() });
            let places = outwards.flat_map(|ambient| ambient.held_locks.places());
            places.map(Cell::get).filter(|lock| *lock != 0).collect()
        })
    }
}
