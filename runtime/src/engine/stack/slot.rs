//! Where one stack lies.

use std::ops::Range;

use corosensei::stack::StackPointer;

use crate::engine::sys::{Growth, MIN_STACK_SIZE, guard_size, page_size};

pub(crate) const DEFAULT_SIZE: usize = 1 << 20;

/// The size of the stack that a request for `size` bytes gets.
pub(crate) fn round_size(size: usize) -> usize {
    size.clamp(MIN_STACK_SIZE, usize::MAX / 4).next_multiple_of(page_size())
}

/// One part of a slab: a guard, and `size` bytes above it.
#[derive(Debug)]
pub(crate) struct Slot {
    pub(super) guard: StackPointer,
    pub(super) base: StackPointer,
    pub(crate) size: usize,
    #[allow(dead_code, reason = "only Windows has something to note")]
    pub(super) growth: Growth,
    /// The slab's id, the index in that slab, and the bit `WARM`. As three narrow fields, which are stored
    /// one by one and loaded together, they would stall the CPU at each move of a `Slot`.
    place: usize,
}

/// Code has run on the stack, so it holds memory.
const WARM: usize = 1;

impl Slot {
    pub(super) fn new(
        slab: usize,
        index: usize,
        guard: usize,
        size: usize,
        growth: Growth,
    ) -> Self {
        let guard = StackPointer::new(guard).expect("no mapping is at address 0");
        // Staggered bases keep the hot ends of many stacks out of each other's cache sets.
        let base = guard.saturating_add(guard_size() + size - index % 16 * 64);
        Self { guard, base, size, growth, place: slab << 8 | index << 1 }
    }

    /// The addresses that code may use. The guard lies just below them.
    pub(crate) fn bounds(&self) -> Range<usize> {
        let bottom = self.guard.get() + guard_size();
        bottom..bottom + self.size
    }

    pub(super) fn slab(&self) -> usize {
        self.place >> 8
    }

    pub(super) fn index(&self) -> usize {
        (self.place & 0xff) >> 1
    }

    pub(super) fn is_warm(&self) -> bool {
        self.place & WARM != 0
    }

    pub(super) fn set_warm(&mut self) {
        self.place |= WARM;
    }
}
