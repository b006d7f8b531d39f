//! The process's slabs: mappings that are cut into stacks of one size.
//!
//! An empty slab still costs page tables, so it is unmapped: at once if plenty of stacks are free,
//! and otherwise once it has not been needed for a whole `TRIM_PERIOD`.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::time::{Duration, Instant};
use std::{io, mem};

use corosensei::stack::StackPointer;
use corosensei::stack::valgrind::ValgrindStackRegistration;

use super::slot::{Slot, round_size};
use crate::engine::base::{Mutex, MutexGuard, shared_static};
use crate::engine::sys::{self, Mapping, guard_size};

pub(crate) const TRIM_PERIOD: Duration = Duration::from_millis(200);
const PLENTY: usize = 16 << 10;
const MAX_SLAB_BYTES: usize = 128 << 20;

/// A slot that someone has taken from its slab. Dropping it gives it back.
#[derive(Debug)]
pub(crate) struct Stack(Slot);

impl Stack {
    pub(crate) fn new(size: usize) -> io::Result<Self> {
        let mut taken = Vec::new();
        take(round_size(size), 1, &mut taken)?;
        Ok(taken.remove(0))
    }

    /// Notes that code is about to run on it.
    pub(crate) fn warmed(mut self) -> Self {
        self.0.set_warm();
        self
    }
}

impl Deref for Stack {
    type Target = Slot;

    #[inline]
    fn deref(&self) -> &Slot {
        &self.0
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if self.is_warm() {
            // SAFETY: a coroutine owns the stack that it runs on, so none runs on this one.
            unsafe { sys::release(self.bounds()) };
        }
        classes().entry(self.size).or_default().give_back(self);
    }
}

// SAFETY: a slab gives each slot to one `Stack` at a time, with its guard page in place, and stays
// mapped until all have come back. Both ends are aligned to a cache line, and over 30 KiB apart.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        self.0.base
    }

    fn limit(&self) -> StackPointer {
        self.0.guard
    }

    sys::growth_methods!();
}

shared_static! {
    /// By the size of their stacks. Generators may outlive every runtime, so the slabs belong to none.
    static CLASSES: Mutex<BTreeMap<usize, Class>> = Mutex::new(BTreeMap::new());
}

fn classes() -> MutexGuard<'static, BTreeMap<usize, Class>> {
    CLASSES.lock()
}

struct Slab {
    mapping: Mapping,
    slots: u32,
    /// A bit for each slot that is free.
    free: u64,
    /// One for each slot that has its guard. Slots get theirs when first taken, lowest first.
    guarded: Vec<ValgrindStackRegistration>,
}

impl Slab {
    fn is_empty(&self) -> bool {
        self.free.count_ones() == self.slots
    }
}

/// The slabs for one size of stack.
#[derive(Default)]
struct Class {
    slabs: slab::Slab<Slab>,
    /// Stacks come from the lowest of these, so that the highest can empty.
    with_room: BTreeSet<usize>,
    slots: usize,
    free: usize,
    /// The least that `free` has been since `trimmed`.
    spare: usize,
    trimmed: Option<Instant>,
}

impl Class {
    /// Under a limit on address space, stacks leave a quarter as much as they take for everything else.
    fn map_slab(&mut self, stride: usize) -> io::Result<usize> {
        let mut slots = self.slots.clamp(1, 64).min((MAX_SLAB_BYTES / stride).max(1));
        let mapping = loop {
            match Mapping::new(slots * stride, (self.slots + slots).saturating_mul(stride / 4)) {
                Err(_) if slots > 1 => slots /= 4.min(slots),
                mapped => break mapped?,
            }
        };
        let free = u64::MAX >> (64 - slots);
        let id = self.slabs.insert(Slab { mapping, slots: slots as u32, free, guarded: vec![] });
        self.with_room.insert(id);
        self.slots += slots;
        self.free += slots;
        Ok(id)
    }

    fn unmap_slab(&mut self, id: usize) {
        let slots = self.slabs.remove(id).slots as usize;
        self.with_room.remove(&id);
        self.slots -= slots;
        self.free -= slots;
        self.spare = self.spare.saturating_sub(slots);
    }

    /// Adds up to `count` stacks from one slab. It fails only if it can guard none.
    fn take_from(
        &mut self,
        id: usize,
        size: usize,
        count: usize,
        stacks: &mut Vec<Stack>,
    ) -> io::Result<()> {
        let (slab, stride) = (&mut self.slabs[id], size + guard_size());
        let mut taken = 0;
        while taken < count && slab.free != 0 {
            let index = slab.free.trailing_zeros() as usize;
            let guard = slab.mapping.start() + index * stride;
            if index == slab.guarded.len() {
                match slab.mapping.guard(index * stride) {
                    Err(_) if taken > 0 => break,
                    result => result?,
                }
                slab.guarded.push(ValgrindStackRegistration::new(guard as *mut u8, stride));
            }
            let growth = match slab.mapping.prepare(guard + stride - size..guard + stride) {
                Err(_) if taken > 0 => break,
                result => result?,
            };
            slab.free &= !(1 << index);
            stacks.push(Stack(Slot::new(id, index, guard, size, growth)));
            taken += 1;
        }
        if slab.free == 0 {
            self.with_room.remove(&id);
        }
        self.free -= taken;
        self.spare = self.spare.min(self.free);
        Ok(())
    }

    fn give_back(&mut self, stack: &Stack) {
        let id = stack.slab();
        let slab = &mut self.slabs[id];
        if slab.free == 0 {
            self.with_room.insert(id);
        }
        slab.free |= 1 << stack.index();
        self.free += 1;
        if self.free > PLENTY && slab.is_empty() {
            self.unmap_slab(id);
        }
    }

    /// Unmaps empty slabs with up to `spare` slots in all, and says whether an empty one is left.
    fn unmap_spare(&mut self) -> bool {
        let empty = self.with_room.iter().rev().copied().filter(|&id| self.slabs[id].is_empty());
        empty.collect::<Vec<_>>().into_iter().fold(false, |left, id| {
            let spare = self.slabs[id].slots as usize <= self.spare;
            if spare {
                self.unmap_slab(id);
            }
            left || !spare
        })
    }
}

/// Adds at least one stack of `size` bytes to `stacks`, and at most `count`.
pub(super) fn take(size: usize, count: usize, stacks: &mut Vec<Stack>) -> io::Result<()> {
    let mut classes = classes();
    let class = classes.entry(size).or_default();
    let id = match class.with_room.first() {
        Some(&id) => id,
        None => class.map_slab(size + guard_size())?,
    };
    class.take_from(id, size, count, stacks)
}

/// Gives back stacks of `size` bytes that hold no memory, under one lock.
pub(super) fn give_back_cold(size: usize, stacks: impl Iterator<Item = Stack>) {
    let mut classes = classes();
    let class = classes.entry(size).or_default();
    for stack in stacks {
        class.give_back(&stack);
        mem::forget(stack);
    }
}

/// Unmaps the slabs that were not needed since the last trim, and says whether to call again.
pub(crate) fn trim_slabs(now: Instant) -> bool {
    let mut again = false;
    classes().retain(|_, class| {
        // Each worker trims, and a period that another has just begun shows nothing yet.
        if class.trimmed.is_some_and(|trimmed| now < trimmed + TRIM_PERIOD / 2) {
            again = true;
        } else {
            again |= class.unmap_spare();
            (class.spare, class.trimmed) = (class.free, Some(now));
        }
        class.slots > 0
    });
    again
}

/// Unmaps every empty slab.
pub(crate) fn unmap_unused() {
    classes().retain(|_, class| {
        class.spare = class.free;
        class.unmap_spare();
        class.slots > 0
    });
}

pub(crate) fn mapped_bytes() -> usize {
    classes().values().flat_map(|class| &class.slabs).map(|(_, slab)| slab.mapping.len()).sum()
}
