//! One worker's stacks, which it hands out without a lock.
//!
//! `spawn` reserves a cold stack, so that running out is its error. When the task starts, it swaps
//! that for the warmest one. So 10,000 tasks that run one after another touch a single stack.
//!
//! To release a stack's memory is a system call, which a task's end never makes. Instead a trim sets aside
//! the warm stacks that were not needed since the last one, and the worker releases those a few at a time.

use std::io;

use super::slab::{self, Stack};
use super::slot::round_size;

/// How many cold stacks move to or from the slabs at once.
const BATCH: usize = 32;
/// The warm stacks that an idle worker keeps.
const KEPT_WARM: usize = 4;
const MAX_SIZES: usize = 8;

/// `W` is a warm stack, or something that owns one.
pub(crate) struct StackCache<W> {
    bins: Vec<Bin<W>>,
    /// The warm stacks that a trim has set aside.
    unneeded: Vec<W>,
    wants_trim: bool,
}

/// The stacks of one size.
struct Bin<W> {
    size: usize,
    cold: Vec<Stack>,
    /// The warmest is last.
    warm: Vec<W>,
    /// The least that `warm` has held since the last trim.
    spare: usize,
}

impl<W> Default for StackCache<W> {
    fn default() -> Self {
        Self { bins: Vec::new(), unneeded: Vec::new(), wants_trim: false }
    }
}

impl<W> StackCache<W> {
    #[inline]
    fn bin(&mut self, size: usize) -> Option<&mut Bin<W>> {
        self.bins.iter_mut().find(|bin| bin.size == size)
    }

    #[cold]
    fn bin_or_new(&mut self, size: usize) -> Option<&mut Bin<W>> {
        if self.bin(size).is_none() && self.bins.len() < MAX_SIZES {
            self.bins.push(Bin { size, cold: Vec::new(), warm: Vec::new(), spare: 0 });
        }
        self.bin(size)
    }

    /// A cold stack, if one is at hand.
    #[inline]
    pub(crate) fn try_reserve(&mut self, size: usize) -> Option<Stack> {
        self.bin(size)?.cold.pop()
    }

    pub(crate) fn reserve(&mut self, size: usize) -> io::Result<Stack> {
        let size = round_size(size);
        let Some(bin) = self.bin_or_new(size) else { return Stack::new(size) };
        if bin.cold.is_empty() {
            slab::take(size, BATCH, &mut bin.cold)?;
        }
        Ok(bin.cold.pop().expect("`take` adds at least one"))
    }

    /// The warmest stack, in exchange for a reserved one. With none, that comes back to be run on.
    #[inline]
    pub(crate) fn warmest(&mut self, reserved: Stack) -> Result<W, Stack> {
        let Some(bin) = self.bin(reserved.size) else { return Err(reserved.warmed()) };
        let Some(warm) = bin.warm.pop() else { return Err(reserved.warmed()) };
        bin.spare = bin.spare.min(bin.warm.len());
        bin.cold.push(reserved);
        if bin.cold.len() >= 2 * BATCH {
            slab::give_back_cold(bin.size, bin.cold.drain(BATCH..));
            self.wants_trim = true;
        }
        Ok(warm)
    }

    /// Keeps a warm stack of `size` bytes, or gives it back if there are too many sizes.
    #[inline(always)]
    pub(crate) fn recycle(&mut self, size: usize, warm: W) -> Result<(), W> {
        let bin = match self.bin(size) {
            Some(bin) => Some(bin),
            None => self.bin_or_new(size),
        };
        let Some(bin) = bin else {
            self.wants_trim = true;
            return Err(warm);
        };
        bin.warm.push(warm);
        self.wants_trim |= bin.warm.len() > KEPT_WARM;
        Ok(())
    }

    /// Whether it, or the slabs that it has given stacks to, may hold more than is needed.
    pub(crate) fn wants_trim(&self) -> bool {
        self.wants_trim
    }

    pub(crate) fn ask_for_trim(&mut self) {
        self.wants_trim = true;
    }

    /// Sets aside the warm stacks that were not needed since the last trim.
    pub(crate) fn trim(&mut self) {
        for bin in &mut self.bins {
            let spare = bin.spare.min(bin.warm.len().saturating_sub(KEPT_WARM));
            self.unneeded.extend(bin.warm.drain(..spare));
            bin.spare = bin.warm.len();
        }
        self.wants_trim =
            !self.unneeded.is_empty() || self.bins.iter().any(|bin| bin.warm.len() > KEPT_WARM);
    }

    /// Sets aside all the warm stacks, and gives the cold ones back to their slabs.
    pub(crate) fn clear(&mut self) {
        self.unneeded.extend(self.bins.drain(..).flat_map(|bin| bin.warm));
        self.wants_trim = true;
    }

    /// How many stacks are set aside.
    pub(crate) fn unneeded(&self) -> usize {
        self.unneeded.len()
    }

    /// Takes out up to `most` of those, for the caller to drop.
    pub(crate) fn take_unneeded(&mut self, most: usize) -> Vec<W> {
        match self.unneeded.len().saturating_sub(most) {
            0 => std::mem::take(&mut self.unneeded),
            rest => self.unneeded.split_off(rest),
        }
    }
}
