//! The system calls behind stacks: map, guard, release and unmap.
#![allow(unsafe_code)]

use std::{fs, io, ptr};

pub(crate) use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

/// Address space that reads as zeros, and takes memory only where it is touched.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    pub(crate) fn new(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        #[cfg(target_os = "linux")]
        let flags = flags | libc::MAP_NORESERVE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(explain(io::Error::last_os_error(), || no_address_space(len)));
        }
        // One huge page would commit two whole stacks. A kernel that refuses this has none.
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours, and the advice changes no contents.
        unsafe {
            libc::madvise(start, len, libc::MADV_NOHUGEPAGE)
        };
        Ok(Self { start: start.expose_provenance(), len })
    }

    pub(crate) fn start(&self) -> usize {
        self.start
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Makes the page at `offset` fault when it is touched.
    pub(crate) fn guard(&self, offset: usize) -> io::Result<()> {
        assert!(offset < self.len);
        let page = ptr::with_exposed_provenance_mut(self.start + offset);
        #[cfg(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))))]
        // SAFETY: the page is ours, and a fault in it ends the process.
        if unsafe { install_marker(page) } {
            return Ok(());
        }
        // SAFETY: as above.
        match unsafe { libc::mprotect(page, page_size(), libc::PROT_NONE) } {
            0 => Ok(()),
            _ => Err(explain(io::Error::last_os_error(), no_mappings)),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and its owner drops it only once no stack in it is in use.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.start), self.len) };
    }
}

/// Gives a stack's memory back to the system. Its guard stays.
pub(super) fn release(stack: &mut super::Stack) {
    #[cfg(target_os = "linux")]
    let advice = libc::MADV_DONTNEED;
    #[cfg(not(target_os = "linux"))]
    let advice = libc::MADV_FREE;
    let bottom = ptr::with_exposed_provenance_mut(stack.guard() + page_size());
    // SAFETY: a coroutine owns the stack that it runs on, so none runs on this one.
    unsafe { libc::madvise(bottom, stack.size, advice) };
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

/// `ENOMEM` stands for several limits, none of them memory: say which.
fn explain(error: io::Error, limit: impl FnOnce() -> String) -> io::Error {
    match error.kind() {
        kind @ io::ErrorKind::OutOfMemory => io::Error::new(kind, limit()),
        _ => error,
    }
}

fn no_address_space(len: usize) -> String {
    let limits = [(Resource::As, "RLIMIT_AS", 'v'), (Resource::Data, "RLIMIT_DATA", 'd')];
    let set = limits.into_iter().find_map(|(resource, name, flag)| {
        let kib = getrlimit(resource).current? >> 10;
        Some(format!("{name} (ulimit -{flag} {kib}) is used up; raise it, or use smaller stacks"))
    });
    set.unwrap_or_else(|| {
        let limits = format!("the address space, vm.overcommit_memory and {}", max_map_count());
        format!("{len} more bytes do not fit in {limits}; raise the limit, or use smaller stacks")
    })
}

fn no_mappings() -> String {
    format!("{} is used up; raise it, or use Linux 6.13 or later", max_map_count())
}

fn max_map_count() -> String {
    match fs::read_to_string("/proc/sys/vm/max_map_count") {
        Ok(count) => format!("vm.max_map_count ({})", count.trim()),
        Err(_) => "vm.max_map_count".to_owned(),
    }
}
