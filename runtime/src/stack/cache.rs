//! One worker's stacks, which it hands out without a lock.
//!
//! `spawn` reserves a cold stack, so that running out is its error. When the task starts, it swaps
//! that for the warmest one. So 10,000 tasks that run one after another touch a single stack.

use std::io;
use std::time::Instant;

use super::{Stack, round_size, slab};

/// How many cold stacks move to or from the slabs at once.
const BATCH: usize = 32;
const MAX_WARM: usize = 1024;
/// The warm stacks that an idle worker keeps.
const KEPT_WARM: usize = 4;
const MAX_SIZES: usize = 8;

#[derive(Default)]
pub(crate) struct StackCache {
    bins: Vec<Bin>,
    wants_trim: bool,
}

/// The stacks of one size.
#[derive(Default)]
struct Bin {
    size: usize,
    cold: Vec<Stack>,
    /// The warmest is last.
    warm: Vec<Stack>,
    /// The least that `warm` has held since the last trim.
    spare: usize,
}

impl StackCache {
    #[inline]
    fn bin(&mut self, size: usize) -> Option<&mut Bin> {
        self.bins.iter_mut().find(|bin| bin.size == size)
    }

    #[inline]
    pub(crate) fn reserve(&mut self, size: usize) -> io::Result<Stack> {
        match self.bin(size).and_then(|bin| bin.cold.pop()) {
            Some(stack) => Ok(stack),
            None => self.refill(round_size(size)),
        }
    }

    #[cold]
    fn refill(&mut self, size: usize) -> io::Result<Stack> {
        let Some(bin) = self.bin_or_new(size) else { return Stack::new(size) };
        if bin.cold.is_empty()
            && let Err(error) = slab::take(size, BATCH, &mut bin.cold)
        {
            return bin.pop_warm().ok_or(error);
        }
        Ok(bin.cold.pop().expect("`take` adds at least one"))
    }

    fn bin_or_new(&mut self, size: usize) -> Option<&mut Bin> {
        if self.bin(size).is_none() && self.bins.len() < MAX_SIZES {
            self.bins.push(Bin { size, ..Bin::default() });
        }
        self.bin(size)
    }

    /// The stack to run on, in exchange for a reserved one.
    #[inline]
    pub(crate) fn warmest(&mut self, reserved: Stack) -> Stack {
        let Some(bin) = self.bin(reserved.size).filter(|_| !reserved.warm) else {
            return reserved.warmed();
        };
        let Some(warm) = bin.pop_warm() else { return reserved.warmed() };
        bin.cold.push(reserved);
        if bin.cold.len() >= 2 * BATCH {
            slab::give_back_cold(bin.size, bin.cold.drain(BATCH..));
            self.wants_trim = true;
        }
        warm
    }

    /// Takes back a stack that `warmest` gave.
    #[inline]
    pub(crate) fn recycle(&mut self, stack: Stack) {
        self.wants_trim |= match self.bin_or_new(stack.size) {
            Some(bin) if bin.warm.len() < MAX_WARM => {
                bin.warm.push(stack);
                bin.warm.len() > KEPT_WARM
            }
            _ => true,
        };
    }

    pub(crate) fn wants_trim(&self) -> bool {
        self.wants_trim
    }

    /// Gives back what was not needed since the last trim.
    pub(crate) fn trim(&mut self, now: Instant) {
        let mut again = false;
        for bin in &mut self.bins {
            let spare = bin.spare.min(bin.warm.len().saturating_sub(KEPT_WARM));
            bin.warm.drain(..spare);
            bin.spare = bin.warm.len();
            again |= spare > 0 || bin.warm.len() > KEPT_WARM;
        }
        self.wants_trim = slab::trim(now) || again;
    }
}

impl Bin {
    #[inline]
    fn pop_warm(&mut self) -> Option<Stack> {
        let stack = self.warm.pop();
        self.spare = self.spare.min(self.warm.len());
        stack
    }
}
