//! A worker's fibers, by slot, and the task that each runs.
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
use super::key::Key;
use crate::base::Mutex;
use crate::fiber::{Header, Status};

#[derive(Default)]
pub(crate) struct Roster {
    owned: AtomicBool,
    lock: Mutex<()>,
    fibers: UnsafeCell<Slab<Rc<Fiber>>>,
}

// SAFETY: other threads see only the `Status` of fibers that have a task: atomics, and a header. They do
// so under the lock, which keeps both alive. They never touch an `Rc`'s counts.
unsafe impl Sync for Roster {}
// SAFETY: the owner takes the fibers out, on its own thread, before it lets go.
unsafe impl Send for Roster {}

impl Roster {
    /// Calls `f`, under the lock, with the status of each task.
    pub(crate) fn read<R>(&self, f: impl FnOnce(&mut dyn Iterator<Item = &Status>) -> R) -> R {
        let _guard = self.lock.lock();
        // SAFETY: the owner writes only under the lock.
        let fibers = unsafe { &*self.fibers.get() };
        f(&mut fibers.iter().map(|(_, fiber)| &fiber.status).filter(|it| it.has_task()))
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
    #[inline]
    fn read<R>(&self, f: impl FnOnce(&Slab<Rc<Fiber>>) -> R) -> R {
        // SAFETY: only this thread writes, and not during `f`.
        f(unsafe { &*self.0.fibers.get() })
    }

    /// `f` must not use the roster.
    #[inline]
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

    /// Takes the header of a task that has ended out of its fiber, which must be of this roster.
    ///
    /// # Safety
    ///
    /// This thread must hold no borrow of that header from the fiber.
    #[inline]
    pub(super) unsafe fn vacate(&self, fiber: &Fiber) -> Option<Arc<Header>> {
        let _guard = self.0.lock.lock();
        // SAFETY: other threads borrow it only under the lock.
        unsafe { fiber.status.take_task() }
    }

    /// The fiber with this key. Its task may have ended, and then waking it does nothing.
    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<Rc<Fiber>> {
        self.read(|fibers| fibers.get(key.slot()).filter(|fiber| fiber.key.get() == key).cloned())
    }

    /// The fibers that have a task.
    pub(super) fn all(&self) -> Vec<Rc<Fiber>> {
        let has_task = |fiber: &&Rc<Fiber>| fiber.status.has_task();
        self.read(|fibers| {
            fibers.iter().map(|(_, fiber)| fiber).filter(has_task).cloned().collect()
        })
    }

    pub(super) fn len(&self) -> usize {
        self.read(Slab::len)
    }

    pub(super) fn shrink(&self) {
        self.write(Slab::shrink_to_fit);
    }
}

impl Drop for RosterOwner {
    fn drop(&mut self) {
        drop(self.write(std::mem::take));
    }
}
