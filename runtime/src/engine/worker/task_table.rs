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
use super::key::{Address, Key};
use crate::engine::base::{LeanArc, Mutex};
use crate::engine::task::{Header, Status};

#[derive(Default)]
pub(crate) struct TaskTable {
    owned: AtomicBool,
    lock: Mutex<()>,
    fibers: UnsafeCell<Slots>,
}

/// `None` keeps the slot of a task that has moved away.
type Slots = Slab<Option<Rc<Fiber>>>;

// SAFETY: other threads see only the `Status` of fibers that have a task: atomics, and a header. They do
// so under the lock, which keeps both alive. They never touch an `Rc`'s counts.
unsafe impl Sync for TaskTable {}
// SAFETY: the owner takes the fibers out, on its own thread, before it lets go.
unsafe impl Send for TaskTable {}

impl TaskTable {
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

/// The worker's side of its table. Only the thread that has the worker uses it.
pub(crate) struct TaskTableOwner {
    table: Arc<TaskTable>,
    /// The worker's, which is part of each key.
    pub(crate) address: Address,
    not_send: PhantomData<Rc<Fiber>>,
}

impl TaskTableOwner {
    pub(crate) fn new(table: Arc<TaskTable>, address: Address) -> Self {
        assert!(!table.owned.swap(true, Relaxed), "a table has one owner");
        Self { table, address, not_send: PhantomData }
    }

    /// `f` must not use the table.
    #[inline]
    fn read<R>(&self, f: impl FnOnce(&Slots) -> R) -> R {
        // SAFETY: only this thread writes, and not during `f`.
        f(unsafe { &*self.table.fibers.get() })
    }

    /// `f` must not use the table.
    #[inline]
    fn write<R>(&self, f: impl FnOnce(&mut Slots) -> R) -> R {
        let _guard = self.table.lock.lock();
        // SAFETY: other threads read only under the lock, and this one not during `f`.
        f(unsafe { &mut *self.table.fibers.get() })
    }

    #[inline]
    pub(crate) fn insert(&self, make: impl FnOnce(Key) -> Fiber) -> Rc<Fiber> {
        let fiber = Rc::new(make(Key::new(self.address, self.read(Slab::vacant_key))));
        self.write(|fibers| fibers.insert(Some(fiber.clone())));
        fiber
    }

    #[inline]
    pub(crate) fn remove(&self, slot: usize) -> Option<Rc<Fiber>> {
        self.write(|fibers| fibers.remove(slot))
    }

    /// Takes out a task that moves away, and keeps its slot.
    pub(crate) fn reserve(&self, slot: usize) {
        drop(self.write(|fibers| fibers[slot].take()));
    }

    /// Adds a task that has moved here, in the slot that was kept for it if any, and gives its slot.
    pub(crate) fn move_in(&self, task: Rc<Fiber>, reserved: Option<usize>) -> usize {
        self.write(|fibers| {
            let slot = reserved.unwrap_or_else(|| fibers.insert(None));
            fibers[slot] = Some(task);
            slot
        })
    }

    /// Takes the header of a task that has ended out of its fiber, which must be of this table.
    ///
    /// # Safety
    ///
    /// This thread must hold no borrow of that header from the fiber.
    #[inline]
    pub(crate) unsafe fn vacate(&self, fiber: &Fiber) -> Option<LeanArc<Header>> {
        let _guard = self.table.lock.lock();
        // SAFETY: other threads borrow it only under the lock.
        unsafe { fiber.status.take_task() }
    }

    /// A bound on the slots that are in use.
    pub(crate) fn slots(&self) -> usize {
        self.read(Slab::capacity)
    }

    pub(crate) fn at(&self, slot: usize) -> Option<Rc<Fiber>> {
        self.read(|fibers| fibers.get(slot)?.clone())
    }

    /// The fiber with this key. Its task may have ended, and then waking it does nothing.
    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<Rc<Fiber>> {
        self.read(|fibers| {
            fibers.get(key.slot())?.as_ref().filter(|fiber| fiber.key.get() == key).cloned()
        })
    }

    /// The fibers that have a task.
    pub(crate) fn all(&self) -> Vec<Rc<Fiber>> {
        self.read(|fibers| tasks(fibers).cloned().collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.read(Slab::len)
    }

    pub(crate) fn shrink(&self) {
        self.write(Slab::shrink_to_fit);
    }
}

impl Drop for TaskTableOwner {
    fn drop(&mut self) {
        drop(self.write(std::mem::take));
    }
}
