//! How a task gets a stack to run on, and what becomes of that afterwards.
//!
//! A fiber outlasts its task, and waits with its warm stack for the next. So starting a task is
//! mostly a switch, with nothing to allocate.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Instant;

use super::fiber::Fiber;
use super::placement::Unstarted;
use super::worker::Worker;
use crate::stack::{self, Stack, StackCache};

/// Fewer tasks than this leave too little behind to matter.
const BURST: usize = 4096;

#[derive(Default)]
pub(super) struct Spares {
    fibers: RefCell<StackCache<Rc<Fiber>>>,
    for_generators: RefCell<StackCache<Stack>>,
    /// The most fibers that there have been since the last burst.
    peak: Cell<usize>,
}

impl Spares {
    #[inline]
    pub(super) fn want_trim(&self) -> bool {
        self.fibers.borrow().wants_trim() || self.for_generators.borrow().wants_trim()
    }
}

impl Worker {
    /// A stack for a new task, if one is at hand.
    #[inline(always)]
    pub(crate) fn try_reserve_stack(&self, size: usize) -> Option<Stack> {
        self.spares.fibers.borrow_mut().try_reserve(size)
    }

    pub(crate) fn reserve_stack(&self, size: usize) -> io::Result<Stack> {
        self.or_from_spares(|| self.spares.fibers.borrow_mut().reserve(size))
    }

    /// At the system's limit, what this worker has put by may be all that is left.
    fn or_from_spares(&self, reserve: impl Fn() -> io::Result<Stack>) -> io::Result<Stack> {
        reserve().or_else(|_| {
            self.clear_spares();
            stack::unmap_unused();
            reserve()
        })
    }

    #[inline(always)]
    pub(super) fn start(&self, Unstarted { task, stack }: Unstarted) -> Rc<Fiber> {
        let warmest = self.spares.fibers.borrow_mut().warmest(stack);
        let fiber = warmest.unwrap_or_else(|stack| self.new_fiber(stack));
        fiber.take_on(task);
        self.member.stack_bytes.add(fiber.stack_size as u64);
        if self.team.is_closing() {
            fiber.header().cancel_for_shutdown();
        }
        fiber
    }

    #[cold]
    fn new_fiber(&self, stack: Stack) -> Rc<Fiber> {
        self.spares.peak.set(self.spares.peak.get().max(self.fibers.len() + 1));
        self.fibers.insert(|slot| Fiber::new(self.member.mailbox.address(), slot, stack))
    }

    #[inline(always)]
    pub(super) fn end(&self, fiber: Rc<Fiber>) {
        self.timers.remove(&fiber);
        fiber.context.last_left.set(None);
        #[allow(unsafe_code)]
        // SAFETY: the task has ended, and nothing else borrows a header across a switch.
        drop(unsafe { self.fibers.vacate(&fiber) });
        self.member.stack_bytes.sub(fiber.stack_size as u64);
        self.member.alive.sub(1);
        if let Err(fiber) = self.spares.fibers.borrow_mut().recycle(fiber.stack_size, fiber) {
            self.dismiss(fiber);
        }
    }

    #[cold]
    fn dismiss(&self, fiber: Rc<Fiber>) {
        self.fibers.remove(fiber.key().slot());
    }

    /// A stack to run on at once, for a generator. `recycle_stack` takes it back.
    pub(crate) fn take_stack(&self, size: usize) -> io::Result<Stack> {
        let cache = &self.spares.for_generators;
        let reserved = self.or_from_spares(|| cache.borrow_mut().reserve(size))?;
        Ok(cache.borrow_mut().warmest(reserved).unwrap_or_else(|stack| stack))
    }

    pub(crate) fn recycle_stack(&self, stack: Stack) {
        drop(self.spares.for_generators.borrow_mut().recycle(stack.size(), stack));
    }

    /// Gives back the stacks and slabs that were not needed since the last trim.
    pub(super) fn trim_spares(&self, now: Instant) {
        if self.spares.peak.get() > BURST.max(8 * self.member.alive.get() as usize) {
            self.clean_up_after_burst();
        }
        let mut fibers = self.spares.fibers.borrow_mut();
        fibers.trim().into_iter().for_each(|fiber| self.dismiss(fiber));
        drop(self.spares.for_generators.borrow_mut().trim());
        if stack::trim_slabs(now) {
            fibers.ask_for_trim();
        }
    }

    #[cold]
    fn clean_up_after_burst(&self) {
        self.clear_spares();
        self.spares.peak.set(self.fibers.len());
        self.fibers.shrink();
        self.ready.borrow_mut().shrink_to_fit();
        self.unstarted.borrow_mut().shrink_to_fit();
        self.member.placed.shrink();
        // Headers and fibers are a tenth of a parked task, and glibc keeps all below its top block.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        #[allow(unsafe_code)]
        // SAFETY: it touches only memory that is free.
        unsafe {
            libc::malloc_trim(0)
        };
    }

    fn clear_spares(&self) {
        self.spares.fibers.borrow_mut().clear().into_iter().for_each(|fiber| self.dismiss(fiber));
        drop(self.spares.for_generators.borrow_mut().clear());
    }
}
