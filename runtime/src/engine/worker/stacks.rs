//! A worker's cache of stacks: how a task gets a fiber to run on, and what becomes of that afterwards.
//!
//! A fiber outlasts its task, and waits with its warm stack for the next. So starting a task is
//! mostly a switch, with nothing to allocate.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::dead_pages::Sweep;
use super::fiber::Fiber;
use super::run::Worker;
use crate::engine::stack::{self, Stack, StackCache, TRIM_PERIOD};
use crate::engine::sys;

/// Fewer tasks than this leave too little behind to matter.
const BURST: usize = 4096;
/// Unneeded stacks are released in steps of this many, with a poll after each, and a pause if tasks are ready.
const STEP: usize = 64;
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Stacks {
    vacant: RefCell<StackCache<Rc<Fiber>>>,
    for_generators: RefCell<StackCache<Stack>>,
    /// The most fibers that there have been since the last burst.
    peak: Cell<usize>,
    pub(super) sweep: Sweep,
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
    /// The vacant fiber whose stack was used last, or else a new one on the stack that a task has `reserved`.
    #[inline(always)]
    pub(super) fn vacant_fiber(&self, reserved: Stack) -> Rc<Fiber> {
        let warmest = self.stacks.vacant.borrow_mut().warmest(reserved);
        warmest.unwrap_or_else(|stack| self.add_fiber(stack))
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

    /// Takes one step in giving back the stacks and slabs that were not needed for a `TRIM_PERIOD`, and says
    /// how long to wait before the next.
    pub(super) fn trim_stacks(&self, now: Instant) -> Duration {
        let Stacks { vacant, for_generators, peak, .. } = &self.stacks;
        let unneeded = || vacant.borrow().unneeded() + for_generators.borrow().unneeded();
        let is_after_burst = |fibers: usize| peak.get() > BURST.max(8 * fibers);
        if unneeded() == 0 {
            vacant.borrow_mut().trim();
            for_generators.borrow_mut().trim();
            // Even the few stacks that a worker usually keeps would keep slabs mapped, and its table long.
            if is_after_burst(self.tasks.len() - vacant.borrow().unneeded()) {
                vacant.borrow_mut().clear();
            }
        }
        self.release_unneeded(STEP);
        if unneeded() > 0 {
            return if self.ready.is_empty() { Duration::ZERO } else { PAUSE };
        }
        if stack::trim_slabs(now) {
            vacant.borrow_mut().ask_for_trim();
        }
        if is_after_burst(self.tasks.len()) {
            peak.set(self.tasks.len());
            self.tasks.shrink();
            self.ready.shrink();
            self.remote.placed.shrink();
            // Headers and fibers are a tenth of a parked task.
            sys::trim_heap();
        }
        TRIM_PERIOD
    }

    fn release_unneeded(&self, most: usize) {
        let vacant = self.stacks.vacant.borrow_mut().take_unneeded(most);
        vacant.into_iter().for_each(|fiber| self.remove_fiber(fiber));
        drop(self.stacks.for_generators.borrow_mut().take_unneeded(most));
    }

    /// Gives every cached stack back to its slab.
    pub(super) fn free_stacks(&self) {
        self.stacks.vacant.borrow_mut().clear();
        self.stacks.for_generators.borrow_mut().clear();
        self.release_unneeded(usize::MAX);
    }
}
