//! Stacks for tasks and generators.
//!
//! A stack is in one of three places: a `slab`, where it holds no memory; a worker's `cache`; or a
//! [`Stack`] that a coroutine has reserved or runs on.

mod cache;
mod mapping;
mod slab;

use std::io;

use corosensei::stack::StackPointer;

pub(crate) use self::cache::StackCache;
pub(crate) use self::mapping::{Mapping, page_size};
pub(crate) use self::slab::{TRIM_PERIOD, mapped_bytes, trim_slabs, unmap_unused};

pub(crate) const DEFAULT_SIZE: usize = 1 << 20;

/// Room to report a panic with a backtrace, which takes 22 KiB.
const MIN_SIZE: usize = 32 << 10;

/// One slot of a slab: a guard page, and `size` bytes above it. Dropping it gives it back.
#[derive(Debug)]
pub(crate) struct Stack {
    guard: StackPointer,
    base: StackPointer,
    size: usize,
    /// Its slab and its index there, above the bit `WARM`. Narrower fields make each move stall.
    slot: usize,
}

/// Code has run on the stack, so it holds memory.
const WARM: usize = 1;

impl Stack {
    /// Takes a stack straight from a slab.
    pub(crate) fn new(size: usize) -> io::Result<Self> {
        let mut taken = Vec::new();
        slab::take(round_size(size), 1, &mut taken)?;
        Ok(taken.remove(0))
    }

    /// Notes that code is about to run on it.
    pub(crate) fn warmed(mut self) -> Self {
        self.slot |= WARM;
        self
    }

    /// The address of its guard page.
    pub(crate) fn guard(&self) -> usize {
        self.guard.get()
    }

    fn in_slot(slab: usize, index: usize, guard: usize, size: usize) -> Self {
        let guard = StackPointer::new(guard).expect("no mapping is at address 0");
        // Staggered bases keep the hot ends of many stacks out of each other's cache sets.
        let base = guard.saturating_add(page_size() + size - index % 16 * 64);
        Self { guard, base, size, slot: slab << 8 | index << 1 }
    }

    fn slab(&self) -> usize {
        self.slot >> 8
    }

    fn index(&self) -> usize {
        (self.slot & 0xff) >> 1
    }

    fn is_warm(&self) -> bool {
        self.slot & WARM != 0
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        slab::give_back_one(self);
    }
}

/// The size of the stack that a request for `size` bytes gets.
pub(crate) fn round_size(size: usize) -> usize {
    size.clamp(MIN_SIZE, usize::MAX / 4).next_multiple_of(page_size())
}

#[allow(unsafe_code)]
// SAFETY: a slab gives each slot to one `Stack` at a time, with its guard page in place, and stays
// mapped until all have come back. Both ends are aligned to a cache line, and nearly `MIN_SIZE` apart.
unsafe impl corosensei::stack::Stack for Stack {
    #[inline]
    fn base(&self) -> StackPointer {
        self.base
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        self.guard
    }
}
