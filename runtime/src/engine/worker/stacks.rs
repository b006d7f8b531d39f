//! A worker's cache of stacks: how a task gets a fiber to run on, and what becomes of that afterwards.
//!
//! A fiber outlasts its task, and waits with its warm stack for the next. So starting a task is
//! mostly a switch, with nothing to allocate.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Instant;

use super::fiber::Fiber;
use super::placed::Unstarted;
use super::run::Worker;
use crate::engine::stack::{self, Stack, StackCache};

/// Fewer tasks than this leave too little behind to matter.
const BURST: usize = 4096;

#[derive(Default)]
pub(super) struct Stacks {
    vacant: RefCell<StackCache<Rc<Fiber>>>,
    for_generators: RefCell<StackCache<Stack>>,
    /// The most fibers that there have been since the last burst.
    peak: Cell<usize>,
}

impl Stacks {
    /// A stack for a new task.
    pub(super) fn reserve(&self, size: usize) -> io::Result<Stack> {
        self.vacant.borrow_mut().reserve(size)
    }

    /// The same, if one is at hand. `size` must be rounded.
    #[inline(always)]
    pub(super) fn try_reserve(&self, size: usize) -> Option<Stack> {
        self.vacant.borrow_mut().try_reserve(size)
    }

    /// A stack to run on at once, for a generator. `give_back` takes it back.
    pub(super) fn take(&self, size: usize) -> io::Result<Stack> {
        let mut cache = self.for_generators.borrow_mut();
        let reserved = cache.reserve(size)?;
        Ok(cache.warmest(reserved).unwrap_or_else(|stack| stack))
    }

    pub(super) fn give_back(&self, stack: Stack) {
        drop(self.for_generators.borrow_mut().recycle(stack.size, stack));
    }

    #[inline]
    pub(super) fn wants_trim(&self) -> bool {
        self.vacant.borrow().wants_trim() || self.for_generators.borrow().wants_trim()
    }
}

impl Worker {
    /// Puts a new task on the fiber whose stack was used last, or else on the stack that it has reserved.
    #[inline(always)]
    pub(super) fn start(&self, new: Unstarted) -> Rc<Fiber> {
        let Unstarted { task, stack, hold, virtual_task } = new;
        let warmest = self.stacks.vacant.borrow_mut().warmest(stack);
        let fiber = warmest.unwrap_or_else(|stack| self.add_fiber(stack));
        fiber.assign(task, hold);
        if let Some(virtual_task) = virtual_task {
            self.start_virtual(&fiber, virtual_task);
        }
        self.remote.counts.stack_bytes.add(fiber.stack.len() as i64);
        fiber
    }

    #[cold]
    fn add_fiber(&self, stack: Stack) -> Rc<Fiber> {
        self.stacks.peak.update(|peak| peak.max(self.tasks.len() + 1));
        self.tasks.insert(|key| Fiber::vacant(key, stack))
    }

    /// Keeps a fiber whose task has ended for the next.
    #[inline(always)]
    pub(super) fn recycle(&self, fiber: Rc<Fiber>) {
        if let Err(fiber) = self.stacks.vacant.borrow_mut().recycle(fiber.stack.len(), fiber) {
            self.remove_fiber(fiber);
        }
    }

    #[cold]
    fn remove_fiber(&self, fiber: Rc<Fiber>) {
        self.tasks.remove(fiber.key.get().slot());
    }

    /// Gives back the stacks and slabs that were not needed since the last trim. Says whether a burst of
    /// tasks has just ended.
    pub(super) fn trim_stacks(&self, now: Instant) -> bool {
        let alive = self.remote.counts.alive.get() as usize;
        let after_burst = self.stacks.peak.get() > BURST.max(8 * alive);
        if after_burst {
            self.free_stacks();
            self.stacks.peak.set(self.tasks.len());
            self.tasks.shrink();
        }
        let mut vacant = self.stacks.vacant.borrow_mut();
        vacant.trim().into_iter().for_each(|fiber| self.remove_fiber(fiber));
        drop(self.stacks.for_generators.borrow_mut().trim());
        if stack::trim_slabs(now) {
            vacant.ask_for_trim();
        }
        after_burst
    }

    /// Gives every cached stack back to its slab.
    pub(super) fn free_stacks(&self) {
        let vacant = self.stacks.vacant.borrow_mut().clear();
        vacant.into_iter().for_each(|fiber| self.remove_fiber(fiber));
        drop(self.stacks.for_generators.borrow_mut().clear());
    }
}
