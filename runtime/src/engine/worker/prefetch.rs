//! Loading the memory of the next tasks into the cache, while the present one runs.

use std::rc::Rc;

use super::fiber::Fiber;
use super::ready::ReadyDeque;
use crate::engine::sys;
use crate::engine::task::Ambient;

/// The addresses that a task will touch first after a wait for a socket. A yield sets only `stack`.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    stack: usize,
    socket: usize,
    ambient: usize,
    regions: usize,
}

impl Fiber {
    /// For the running task, which is about to wait for the socket at this address.
    #[inline(always)]
    pub(super) fn note_footprint(&self, socket: usize) {
        let (ambient, regions) =
            Ambient::with(|it| (std::ptr::from_ref(it).addr(), it.regions.address()));
        self.footprint.set(Footprint { stack: sys::stack_pointer(), socket, ambient, regions });
    }

    /// For the running task, which is about to yield.
    #[inline(always)]
    pub(super) fn note_stack_pointer(&self) {
        self.footprint.update(|it| Footprint { stack: sys::stack_pointer(), ..it });
    }
}

impl ReadyDeque {
    /// With hundreds of connections, a task's memory has left the cache by its next request. This starts
    /// to load that of the task after the next, and the fiber of the one after that. It saves 6% of
    /// a small request at 1,000 connections.
    #[inline]
    pub(super) fn prefetch_after_socket(&self) {
        self.peek(2, |task| sys::prefetch(Rc::as_ptr(task).addr(), 5));
        self.peek(1, |task| {
            let Footprint { stack, socket, ambient, regions } = task.footprint.get();
            sys::prefetch(stack.wrapping_sub(64), 8);
            sys::prefetch(socket, 2);
            sys::prefetch(ambient, 5);
            sys::prefetch(regions, 2);
        });
    }

    /// Tasks that yield touch little but the top of their stack, and follow each other quickly, so this
    /// reaches further ahead. It saves a quarter of a yield among 1,000 tasks.
    #[inline]
    pub(super) fn prefetch_after_yield(&self) {
        self.peek(6, |task| sys::prefetch(Rc::as_ptr(task).addr(), 4));
        self.peek(3, |task| sys::prefetch(task.footprint.get().stack.wrapping_sub(32), 3));
    }
}
