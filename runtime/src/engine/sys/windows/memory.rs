//! The system calls behind stacks: reserve, commit, decommit and free.
//!
//! Windows counts every committed page against memory, so a stack starts small and the kernel grows it,
//! as it does a thread's. From the top down it has:
//!
//! - committed pages, down to the *limit*;
//! - `PAGE_GUARD` pages, which move down when they are touched;
//! - reserved pages, of which the last is never committed.
//!
//! Where the guard pages can move no further, the kernel raises an overflow, and lets the handler run on
//! those of them that make up the *guarantee*.

use std::ops::Range;
use std::{io, ptr};

use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_GUARD, PAGE_READWRITE, VirtualAlloc,
    VirtualFree,
};

const PAGE: usize = 4096;
/// What std guarantees its own threads.
const GUARANTEE: usize = 5 * PAGE;
const MOVING_GUARD: usize = 2 * PAGE + GUARANTEE;

/// Room to report a panic with a backtrace, which takes 40 KiB.
pub(crate) const MIN_STACK_SIZE: usize = 64 << 10;

pub(crate) fn page_size() -> usize {
    PAGE
}

pub(crate) fn guard_size() -> usize {
    MOVING_GUARD + PAGE
}

#[derive(Debug)]
pub(crate) struct Growth {
    pub(crate) limit: usize,
    pub(crate) guarantee: usize,
}

/// What the kernel must know while code runs on a stack, and what it has changed afterwards.
macro_rules! growth_methods {
    () => {
        fn teb_fields(&self) -> corosensei::stack::StackTebFields {
            corosensei::stack::StackTebFields {
                StackBase: self.base().get(),
                StackLimit: self.0.growth.limit,
                DeallocationStack: self.limit().get(),
                GuaranteedStackBytes: self.0.growth.guarantee,
            }
        }

        fn update_teb_fields(&mut self, limit: usize, guarantee: usize) {
            self.0.growth = $crate::engine::sys::Growth { limit, guarantee };
        }
    };
}
pub(crate) use growth_methods;

/// Address space that faults wherever it has not been prepared.
#[derive(Debug, Default)]
pub(crate) struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    pub(crate) fn new(len: usize, _headroom: usize) -> io::Result<Self> {
        // SAFETY: the system picks the address, so nothing is replaced.
        let start = unsafe { VirtualAlloc(ptr::null(), len, MEM_RESERVE, PAGE_READWRITE) };
        if start.is_null() {
            return Err(out_of_memory(&format!(
                "{len} more bytes do not fit in the address space; use smaller stacks"
            )));
        }
        Ok(Self { start: start.expose_provenance(), len })
    }

    pub(crate) fn start(&self) -> usize {
        self.start
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn prepare(&mut self, stack: Range<usize>) -> io::Result<Growth> {
        assert!(self.start + guard_size() <= stack.start && stack.end <= self.start + self.len);
        let commit = |start, len, access| {
            let start = ptr::with_exposed_provenance(start);
            // SAFETY: the pages are ours, and committing changes no contents.
            !unsafe { VirtualAlloc(start, len, MEM_COMMIT, access) }.is_null()
        };
        // A coroutine's first frame is written from another stack, for which this one would not grow.
        let limit = stack.end - PAGE;
        if commit(limit, PAGE, PAGE_READWRITE)
            && commit(limit - MOVING_GUARD, MOVING_GUARD, PAGE_READWRITE | PAGE_GUARD)
        {
            return Ok(Growth { limit, guarantee: GUARANTEE });
        }
        Err(out_of_memory("the system's commit limit is reached; enlarge the paging file"))
    }

    pub(crate) fn guard(&mut self, _offset: usize) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the range is ours, and its owner drops it only once no stack in it is in use.
            unsafe { VirtualFree(ptr::with_exposed_provenance_mut(self.start), 0, MEM_RELEASE) };
        }
    }
}

/// # Safety
///
/// The addresses must be those of a stack in a [`Mapping`], and hold nothing that is still needed.
pub(crate) unsafe fn release(stack: Range<usize>) {
    // The guard pages may have moved below the stack.
    let start = stack.start - guard_size();
    // SAFETY: the caller's promise.
    unsafe {
        VirtualFree(ptr::with_exposed_provenance_mut(start), stack.end - start, MEM_DECOMMIT)
    };
}

/// A part of a stack cannot be released here, so the answer is never needed.
pub(crate) fn top_has_memory(_pages: Range<usize>) -> bool {
    false
}

pub(crate) fn trim_heap() {}

fn out_of_memory(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::OutOfMemory, message)
}
