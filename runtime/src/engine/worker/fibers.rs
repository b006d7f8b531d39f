//! A worker's fibers and stacks: how a task gets one to run on, and what becomes of it afterwards.
//!
//! A fiber outlasts its task, and waits with its warm stack for the next. So starting a task is
//! mostly a switch, with nothing to allocate.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::fiber::Fiber;
use super::key::{Address, Key};
use super::placed::Unstarted;
use super::task_table::{Roster, RosterOwner};
use crate::engine::stack::{self, Stack, StackCache};

/// Fewer tasks than this leave too little behind to matter.
const BURST: usize = 4096;

pub(super) struct Fibers {
    pub(super) roster: RosterOwner,
    pub(super) address: Address,
    vacant: RefCell<StackCache<Rc<Fiber>>>,
    for_generators: RefCell<StackCache<Stack>>,
    /// The most fibers that there have been since the last burst.
    peak: Cell<usize>,
}

impl Fibers {
    pub(super) fn new(roster: Arc<Roster>, address: Address) -> Self {
        let (vacant, for_generators, peak) = Default::default();
        Self { roster: RosterOwner::new(roster), address, vacant, for_generators, peak }
    }

    /// A stack for a new task.
    pub(super) fn reserve_stack(&self, size: usize) -> io::Result<Stack> {
        self.vacant.borrow_mut().reserve(size)
    }

    /// The same, if one is at hand. `size` must be rounded.
    #[inline(always)]
    pub(super) fn try_reserve_stack(&self, size: usize) -> Option<Stack> {
        self.vacant.borrow_mut().try_reserve(size)
    }

    /// A stack to run on at once, for a generator. `recycle_stack` takes it back.
    pub(super) fn take_stack(&self, size: usize) -> io::Result<Stack> {
        let mut cache = self.for_generators.borrow_mut();
        let reserved = cache.reserve(size)?;
        Ok(cache.warmest(reserved).unwrap_or_else(|stack| stack))
    }

    pub(super) fn recycle_stack(&self, stack: Stack) {
        drop(self.for_generators.borrow_mut().recycle(stack.size, stack));
    }

    #[inline(always)]
    pub(super) fn start(&self, Unstarted { task, stack, hold, block }: Unstarted) -> Rc<Fiber> {
        let warmest = self.vacant.borrow_mut().warmest(stack);
        let fiber = warmest.unwrap_or_else(|stack| self.add(stack));
        fiber.assign(task, hold, block);
        fiber
    }

    #[cold]
    fn add(&self, stack: Stack) -> Rc<Fiber> {
        self.peak.set(self.peak.get().max(self.roster.len() + 1));
        self.roster.insert(|slot| Fiber::vacant(Key::new(self.address, slot), stack))
    }

    /// Keeps a fiber whose task has ended for the next.
    #[inline(always)]
    pub(super) fn recycle(&self, fiber: Rc<Fiber>) {
        if let Err(fiber) = self.vacant.borrow_mut().recycle(fiber.stack.len(), fiber) {
            self.remove(fiber);
        }
    }

    #[cold]
    fn remove(&self, fiber: Rc<Fiber>) {
        self.roster.remove(fiber.key.get().slot());
    }

    #[inline]
    pub(super) fn wants_trim(&self) -> bool {
        self.vacant.borrow().wants_trim() || self.for_generators.borrow().wants_trim()
    }

    /// Gives back the stacks and slabs that were not needed since the last trim. Says whether a burst of
    /// tasks has just ended, of which `alive` are left.
    pub(super) fn trim(&self, now: Instant, alive: usize) -> bool {
        let after_burst = self.peak.get() > BURST.max(8 * alive);
        if after_burst {
            self.free_stacks();
            self.peak.set(self.roster.len());
            self.roster.shrink();
        }
        let mut vacant = self.vacant.borrow_mut();
        vacant.trim().into_iter().for_each(|fiber| self.remove(fiber));
        drop(self.for_generators.borrow_mut().trim());
        if stack::trim_slabs(now) {
            vacant.ask_for_trim();
        }
        after_burst
    }

    /// Gives every cached stack back to its slab.
    pub(super) fn free_stacks(&self) {
        self.vacant.borrow_mut().clear().into_iter().for_each(|fiber| self.remove(fiber));
        drop(self.for_generators.borrow_mut().clear());
    }
}
