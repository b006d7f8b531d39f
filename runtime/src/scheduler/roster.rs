//! The tasks that have started on a worker, by slot.
//!
//! The worker looks one up at each wake, without a lock. Other threads must be able to read the list
//! while the worker is stuck. So the worker takes the lock to write, and they take it to read.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use slab::Slab;

use super::fiber::Fiber;
use super::status::Status;
use super::wake::Key;
use crate::primitives::Lock;

#[derive(Default)]
pub(crate) struct Roster {
    owned: AtomicBool,
    lock: Lock<()>,
    fibers: UnsafeCell<Slab<Rc<Fiber>>>,
}

// SAFETY: other threads see only each fiber's `Status`, which is `Sync`, and only under the lock, which
// keeps the fiber alive. They never touch an `Rc`'s counts.
unsafe impl Sync for Roster {}
// SAFETY: the owner takes the fibers out, on its own thread, before it lets go.
unsafe impl Send for Roster {}

impl Roster {
    /// Calls `f`, under a `Lock`, with the status of each task.
    pub(crate) fn read<R>(&self, f: impl FnOnce(&mut dyn Iterator<Item = &Status>) -> R) -> R {
        let _guard = self.lock.lock();
        // SAFETY: the owner writes only under the lock.
        let fibers = unsafe { &*self.fibers.get() };
        f(&mut fibers.iter().map(|(_, fiber)| &fiber.status))
    }
}

/// The worker's side of its roster. It cannot leave the thread.
pub(super) struct RosterOwner(Arc<Roster>, PhantomData<Rc<Fiber>>);

impl RosterOwner {
    pub(super) fn new(roster: Arc<Roster>) -> Self {
        assert!(!roster.owned.swap(true, Relaxed), "a roster has one owner");
        Self(roster, PhantomData)
    }

    /// `f` must not use the roster.
    #[inline(always)]
    fn read<R>(&self, f: impl FnOnce(&Slab<Rc<Fiber>>) -> R) -> R {
        // SAFETY: only this thread writes, and not during `f`.
        f(unsafe { &*self.0.fibers.get() })
    }

    /// `f` must not use the roster.
    #[inline(always)]
    fn write<R>(&self, f: impl FnOnce(&mut Slab<Rc<Fiber>>) -> R) -> R {
        let _guard = self.0.lock.lock();
        // SAFETY: other threads read only under the lock, and this one not during `f`.
        f(unsafe { &mut *self.0.fibers.get() })
    }

    #[inline]
    pub(super) fn insert(&self, make: impl FnOnce(usize) -> Fiber) -> Rc<Fiber> {
        let fiber = Rc::new(make(self.read(Slab::vacant_key)));
        self.write(|fibers| fibers.insert(fiber.clone()));
        fiber
    }

    #[inline]
    pub(super) fn remove(&self, slot: usize) -> Rc<Fiber> {
        self.write(|fibers| fibers.remove(slot))
    }

    /// The task with this key, unless it has ended.
    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<Rc<Fiber>> {
        self.read(|fibers| fibers.get(key.slot()).filter(|fiber| fiber.key == key).cloned())
    }

    #[inline]
    pub(super) fn share(&self, task: &Fiber) -> Rc<Fiber> {
        self.read(|fibers| fibers[task.key.slot()].clone())
    }

    pub(super) fn all(&self) -> Vec<Rc<Fiber>> {
        self.read(|fibers| fibers.iter().map(|(_, fiber)| fiber.clone()).collect())
    }

    /// Frees the room that a burst of tasks has left, and says whether there was any.
    pub(super) fn shrink(&self) -> bool {
        let capacity = self.read(Slab::capacity);
        capacity > 4096.max(self.read(Slab::len) * 8)
            && self.write(|fibers| {
                fibers.shrink_to_fit();
                fibers.capacity() < capacity
            })
    }
}

impl Drop for RosterOwner {
    fn drop(&mut self) {
        drop(self.write(std::mem::take));
    }
}
