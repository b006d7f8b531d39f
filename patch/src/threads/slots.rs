//! The memory of blocks. It comes in slabs, since a mapping for each would run into
//! `vm.max_map_count`. A free slot keeps its addresses and gives back its pages.

use std::{io, process, ptr};

use super::leaving::Leaving;

/// The kernel's ids end at 2²², and those that fit the id of a thread's clock at 2²⁸.
pub(super) const FIRST_ID: u32 = 1 << 23;

/// A multiple of the size of a page, which on AArch64 depends on the kernel.
const PAGE: usize = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4096 };
const SLOTS_IN_A_SLAB: usize = 64;

/// Room for the control block, glibc's reserve for libraries that are loaded later, and a stack on
/// which only glibc runs. Little of it is ever touched.
const ROOM: usize = (48 << 10) + libc::PTHREAD_STACK_MIN;

pub(super) struct Slot {
    pub(super) start: usize,
    pub(super) len: usize,
    /// What its block has for a thread's id. No other slot has it, nor any kernel thread.
    pub(super) id: u32,
}

pub(super) struct Slots {
    len: usize,
    next_id: u32,
    free: Vec<Slot>,
    pub(super) leaving: Leaving,
}

impl Slots {
    /// Slots for blocks that have this many bytes of thread-locals.
    pub(super) fn new(thread_locals: usize) -> Self {
        let len = (thread_locals + ROOM).next_multiple_of(PAGE);
        // A lock in shared memory may hold an id, so each process takes a range far from its neighbours'.
        let next_id = FIRST_ID + (process::id().wrapping_mul(0x9e37_79b9) >> 5);
        Self { len, next_id, free: Vec::new(), leaving: Leaving::new() }
    }

    pub(super) fn take(&mut self) -> io::Result<Slot> {
        if self.free.is_empty() {
            self.map_slab()?;
        }
        Ok(self.free.pop().expect("a slab has slots"))
    }

    /// # Safety
    ///
    /// Nothing uses the slot's memory any more.
    pub(super) unsafe fn give_back(&mut self, slot: Slot) {
        let start = ptr::with_exposed_provenance_mut(slot.start);
        // SAFETY: the caller's promise. glibc needs zeros, and locked pages cannot be dropped.
        unsafe {
            if libc::madvise(start, slot.len, libc::MADV_DONTNEED) != 0 {
                start.write_bytes(0, slot.len);
            }
        }
        self.free.push(slot);
    }

    fn map_slab(&mut self) -> io::Result<()> {
        let (len, total) = (self.len, self.len * SLOTS_IN_A_SLAB);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: this makes a new mapping.
        let slab = unsafe { libc::mmap(ptr::null_mut(), total, access, flags, -1, 0) };
        if slab == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: this is only advice. A huge page would make the untouched parts resident.
        unsafe { libc::madvise(slab, total, libc::MADV_NOHUGEPAGE) };
        for start in (slab.expose_provenance()..).step_by(len).take(SLOTS_IN_A_SLAB) {
            self.free.push(Slot { start, len, id: self.next_id });
            self.next_id += 1;
        }
        Ok(())
    }
}
