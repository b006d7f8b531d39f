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
use crate::engine::base::{LeanArc, Mutex};
use crate::engine::task::{Header, Status};

#[derive(Default)]
pub(crate) struct Roster {
    owned: AtomicBool,
    lock: Mutex<()>,
    fibers: UnsafeCell<Slots>,
}

/// `None` keeps the slot of a task that has moved away.
type Slots = Slab<Option<Rc<Fiber>>>;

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
        f(&mut tasks(fibers).map(|fiber| &fiber.status))
    }
}

fn tasks(slots: &Slots) -> impl Iterator<Item = &Rc<Fiber>> {
    slots.iter().filter_map(|(_, fiber)| fiber.as_ref()).filter(|it| it.status.has_task())
}

/// The worker's side of its roster. Only the thread that has the worker uses it.
pub(super) struct RosterOwner(Arc<Roster>, PhantomData<Rc<Fiber>>);

impl RosterOwner {
    pub(super) fn new(roster: Arc<Roster>) -> Self {
        assert!(!roster.owned.swap(true, Relaxed), "a roster has one owner");
        Self(roster, PhantomData)
    }

    /// `f` must not use the roster.
    #[inline]
    fn read<R>(&self, f: impl FnOnce(&Slots) -> R) -> R {
        // SAFETY: only this thread writes, and not during `f`.
        f(unsafe { &*self.0.fibers.get() })
    }

    /// `f` must not use the roster.
    #[inline]
    fn write<R>(&self, f: impl FnOnce(&mut Slots) -> R) -> R {
        let _guard = self.0.lock.lock();
        // SAFETY: other threads read only under the lock, and this one not during `f`.
        f(unsafe { &mut *self.0.fibers.get() })
    }

    #[inline]
    pub(super) fn insert(&self, make: impl FnOnce(usize) -> Fiber) -> Rc<Fiber> {
        let fiber = Rc::new(make(self.read(Slab::vacant_key)));
        self.write(|fibers| fibers.insert(Some(fiber.clone())));
        fiber
    }

    #[inline]
    pub(super) fn remove(&self, slot: usize) -> Option<Rc<Fiber>> {
        self.write(|fibers| fibers.remove(slot))
    }

    /// Takes out a task that moves away, and keeps its slot.
    pub(super) fn reserve(&self, slot: usize) {
        drop(self.write(|fibers| fibers[slot].take()));
    }

    /// Adds a task that has moved here, in the slot that was kept for it if any, and gives its slot.
    pub(super) fn move_in(&self, task: Rc<Fiber>, reserved: Option<usize>) -> usize {
        self.write(|fibers| {
            let slot = reserved.unwrap_or_else(|| fibers.insert(None));
            fibers[slot] = Some(task);
            slot
        })
    }

    /// Takes the header of a task that has ended out of its fiber, which must be of this roster.
    ///
    /// # Safety
    ///
    /// This thread must hold no borrow of that header from the fiber.
    #[inline]
    pub(super) unsafe fn vacate(&self, fiber: &Fiber) -> Option<LeanArc<Header>> {
        let _guard = self.0.lock.lock();
        // SAFETY: other threads borrow it only under the lock.
        unsafe { fiber.status.take_task() }
    }

    /// The fiber with this key. Its task may have ended, and then waking it does nothing.
    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<Rc<Fiber>> {
        self.read(|fibers| {
            fibers.get(key.slot())?.as_ref().filter(|fiber| fiber.key.get() == key).cloned()
        })
    }

    /// The fibers that have a task.
    pub(super) fn all(&self) -> Vec<Rc<Fiber>> {
        self.read(|fibers| tasks(fibers).cloned().collect())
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
