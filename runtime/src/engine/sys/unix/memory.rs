//! The system calls behind stacks: map, guard, release and unmap.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use super::limits;

/// It is asked of libc. rustix would read /proc/self/auxv, which a process that has dropped its
/// privileges may not, before Linux 6.4.
pub(crate) fn page_size() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Room to report a panic with a backtrace, which takes 22 KiB.
pub(crate) const MIN_STACK_SIZE: usize = 32 << 10;

/// How many bytes below a stack catch its overflow.
pub(crate) fn guard_size() -> usize {
    page_size()
}

/// How far a stack has grown, where the system must be told. Here all of it is usable from the start.
#[derive(Debug)]
pub(crate) struct Growth;

/// The methods of corosensei's `Stack` that only some systems have, for a tuple around a `Slot`.
macro_rules! growth_methods {
    () => {};
}
pub(crate) use growth_methods;

/// Address space that reads as zeros, and takes memory only where it is touched.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: usize,
    len: usize,
    /// How many of its guard pages are mappings of their own.
    splits: usize,
}

impl Mapping {
    /// Maps `len` bytes, unless that would leave less than `headroom` for the rest of the process.
    pub(crate) fn new(len: usize, headroom: usize) -> io::Result<Self> {
        if !limits::has_address_space(len.saturating_add(headroom), page_size()) {
            return Err(limits::no_address_space(len));
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        #[cfg(target_os = "linux")]
        let flags = flags | libc::MAP_NORESERVE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(explain(|| limits::no_address_space(len)));
        }
        // One huge page would commit two whole stacks. A kernel that refuses this has none.
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours, and the advice changes no contents.
        unsafe {
            libc::madvise(start, len, libc::MADV_NOHUGEPAGE)
        };
        Ok(Self { start: start.expose_provenance(), len, splits: 0 })
    }

    pub(crate) fn start(&self) -> usize {
        self.start
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Readies the guarded stack at these addresses for code to run on.
    #[inline]
    pub(crate) fn prepare(&mut self, _stack: Range<usize>) -> io::Result<Growth> {
        Ok(Growth)
    }

    /// Makes the page at `offset` fault when it is touched.
    pub(crate) fn guard(&mut self, offset: usize) -> io::Result<()> {
        assert!(offset < self.len);
        let page = ptr::with_exposed_provenance_mut(self.start + offset);
        #[cfg(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))))]
        // SAFETY: the page is ours, and a fault in it ends the process.
        if unsafe { install_marker(page) } {
            return Ok(());
        }
        if !limits::has_mappings() {
            return Err(limits::no_mappings());
        }
        // SAFETY: as above.
        if unsafe { libc::mprotect(page, page_size(), libc::PROT_NONE) } != 0 {
            return Err(explain(limits::no_mappings));
        }
        self.splits += 1;
        limits::SPLITS.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and its owner drops it only once no stack in it is in use.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.start), self.len) };
        limits::SPLITS.fetch_sub(self.splits, Relaxed);
    }
}

/// Gives the memory of these addresses back to the system.
///
/// # Safety
///
/// They must be part of a [`Mapping`], and hold nothing that is still needed.
pub(crate) unsafe fn release(pages: Range<usize>) {
    let advice = if cfg!(target_os = "linux") { libc::MADV_DONTNEED } else { libc::MADV_FREE };
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(ptr::with_exposed_provenance_mut(pages.start), pages.len(), advice) };
}

/// Whether any of the highest few of these pages takes memory. Only Linux is asked.
pub(crate) fn top_has_memory(pages: Range<usize>) -> bool {
    let mut states = [0; 16];
    let len = pages.len().min(states.len() * page_size());
    let start = ptr::without_provenance_mut(pages.end - len);
    cfg!(target_os = "linux")
        // SAFETY: it writes a byte for each page.
        && unsafe { libc::mincore(start, len, states.as_mut_ptr()) } == 0
        && states.iter().any(|state| state & 1 == 1)
}

/// Gives the heap's free memory back to the system. glibc keeps all that lies below its top block.
pub(crate) fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Guards a page without splitting its mapping, and says whether that worked (Linux 6.13 and later).
///
/// # Safety
///
/// The page must be the caller's, and hold nothing.
#[cfg(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))))]
unsafe fn install_marker(page: *mut libc::c_void) -> bool {
    const MADV_GUARD_INSTALL: libc::c_int = 102;
    static MARKERS_WORK: std::sync::OnceLock<bool> = std::sync::OnceLock::new();

    // qemu-user accepts the advice and does nothing, so have the kernel read the first such page.
    let faults = || {
        let (wait, no_timeout) = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, ptr::null::<u8>());
        // SAFETY: the call only reads, and does not sleep, since an unguarded page holds 0 and not 1.
        unsafe { libc::syscall(libc::SYS_futex, page, wait, 1, no_timeout) };
        io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
    };
    MARKERS_WORK.get() != Some(&false)
        // SAFETY: the caller gives up the page.
        && unsafe { libc::madvise(page, page_size(), MADV_GUARD_INSTALL) } == 0
        && *MARKERS_WORK.get_or_init(faults)
}

/// The last error. `ENOMEM` stands for several limits, none of them memory, so `limit` says which.
fn explain(limit: impl FnOnce() -> io::Error) -> io::Error {
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::OutOfMemory { limit() } else { error }
}
