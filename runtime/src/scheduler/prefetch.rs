//! Fetching what a task will touch when it wakes, while another task runs.
//!
//! With hundreds of connections, a task's stack has left the cache and the TLB by its next request.
//! Taken on demand, those misses come one after another. This is only a hint, and only for x86-64.

use std::cell::Cell;
use std::ptr;
use std::rc::Rc;

use super::caller::Caller;
use super::worker::{Ready, Worker};

const LINE: usize = 64;

/// How many cache lines are fetched of each. More of the stack was no quicker.
const FIBER_LINES: usize = 4;
const STACK_LINES: usize = 12;
const SOCKET_LINES: usize = 3;

/// Addresses that a task used at its last wait for a socket. They are never read through.
#[derive(Default)]
pub(super) struct Footprint {
    stack: Cell<usize>,
    socket: Cell<usize>,
}

impl Caller<'_> {
    /// Notes what to fetch after the wait for `socket` that is about to begin.
    #[inline(always)]
    pub(crate) fn leave_footprint<T>(self, socket: &T) {
        if let Self::Task(_, task) = self {
            // The switch saves registers below the stack pointer.
            task.footprint.stack.set(cpu::stack_pointer().wrapping_sub(LINE));
            task.footprint.socket.set(ptr::from_ref(socket).addr());
        }
    }
}

impl Worker {
    /// Looks past the next task, whose turn gives the memory time to come. A footprint is in a fiber,
    /// so that is fetched a turn earlier still.
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        let ready = self.ready.borrow();
        if let Some(Ready::Started(task)) = ready.get(2) {
            fetch(Rc::as_ptr(task).addr(), FIBER_LINES);
        }
        if let Some(Ready::Started(task)) = ready.get(1) {
            fetch(task.footprint.stack.get(), STACK_LINES);
            fetch(task.footprint.socket.get(), SOCKET_LINES);
        }
    }
}

#[inline(always)]
fn fetch(start: usize, lines: usize) {
    for line in 0..lines {
        cpu::prefetch(start.wrapping_add(line * LINE));
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod cpu {
    use std::arch::asm;
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

    #[inline(always)]
    pub(super) fn stack_pointer() -> usize {
        let pointer;
        // SAFETY: it only copies a register.
        unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
        pointer
    }

    #[inline(always)]
    pub(super) fn prefetch(address: usize) {
        // SAFETY: every x86-64 has SSE, and a prefetch never faults, whatever the address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) };
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod cpu {
    pub(super) fn stack_pointer() -> usize {
        0
    }

    #[inline(always)]
    pub(super) fn prefetch(_address: usize) {}
}
