//! What the kernel knows about this process, and ways to change what it allows.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::{env, fs, io, ptr};

use rustix::param::page_size;
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};

use crate::probes::block_until;

/// Names a thread to the kernel.
pub type Thread = PathBuf;

/// Whether this is Wine.
pub fn is_wine() -> bool {
    false
}

/// An emulator keeps memory limits from its guest, and needs mappings of its own.
pub fn is_emulated() -> bool {
    env::var_os("WITHY_TEST_RUNNER").is_some()
}

/// Lets the process map only `room` more bytes while `f` runs.
pub fn with_address_space<T>(room: u64, f: impl FnOnce() -> T) -> T {
    // A thread that is still starting, such as the watchdog, maps memory of its own.
    block_until_other_threads_sleep();
    let sizes = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
    let (before, current) = (getrlimit(Resource::As), Some(pages * page_size() as u64 + room));
    setrlimit(Resource::As, Rlimit { current, ..before }).unwrap();
    let result = f();
    setrlimit(Resource::As, before).unwrap();
    result
}

/// Whether the page at `address` is mapped and takes memory.
pub fn is_resident(address: usize) -> bool {
    let (page, mut state) = (ptr::without_provenance_mut(address & !(page_size() - 1)), 0);
    // SAFETY: it writes one byte for the one page, and touches nothing else.
    unsafe { libc::mincore(page, 1, &mut state) == 0 && state & 1 == 1 }
}

/// Whether a guard page needs no mapping of its own here.
pub fn has_guard_markers() -> bool {
    const MADV_GUARD_INSTALL: libc::c_int = 102;
    // SAFETY: the range is empty, so the kernel only checks that it knows the advice.
    let known = unsafe { libc::madvise(ptr::null_mut(), 0, MADV_GUARD_INSTALL) } == 0;
    known && !is_emulated() && !cfg!(any(withy_portable, polling_test_poll_backend))
}

/// How often the other threads have been switched out, or `None` if one of them is awake.
pub fn context_switches_of_sleepers() -> Option<u64> {
    let own = this_thread();
    let threads = fs::read_dir(own.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let count = |status: String| {
        let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
        let sum: u64 = counts.map(|(_, count)| count.trim().parse::<u64>().unwrap()).sum();
        status.contains("(sleeping)").then_some(sum)
    };
    let others = threads.filter(|thread| *thread != own);
    others.map(|thread| count(fs::read_to_string(thread.join("status")).ok()?)).sum()
}

/// Holds this thread until all others wait in the kernel. Call it inside [`alone`](crate::alone).
pub fn block_until_other_threads_sleep() {
    block_until(|| context_switches_of_sleepers().is_some());
}

/// Where the kernel describes the calling thread.
pub fn this_thread() -> Thread {
    fs::canonicalize("/proc/thread-self").unwrap()
}

/// Whether a thread, from [`this_thread`], waits in the kernel or has ended, as a spare does once its task waits.
pub fn is_asleep(thread: &Path) -> bool {
    fs::read_to_string(thread.join("status")).is_ok_and(|status| status.contains("(sleeping)"))
        || !thread.exists()
}

/// Asks that a thread which wakes this one keep its core, and so get to do its next step first.
#[cfg(target_os = "linux")]
pub fn let_wakers_go_on() {
    // SAFETY: all zeros is a valid `sched_param`, and the call only reads it.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}

/// Lets the process open as many descriptors as its hard limit allows.
pub fn allow_many_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

/// Sets a socket option whose value is an integer.
pub fn set_option(socket: impl AsFd, level: c_int, name: c_int, value: c_int) {
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the call reads `len` bytes of `value`.
    let result = unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), len) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

/// Leaves the process unable to read its own files in `/proc`, as a server is once it has given up root.
#[cfg(target_os = "linux")]
pub fn drop_privileges() {
    const NOBODY: libc::uid_t = 65534;
    // SAFETY: neither call touches memory.
    let result = unsafe {
        match libc::geteuid() {
            0 => libc::setuid(NOBODY),
            _ => libc::prctl(libc::PR_SET_DUMPABLE, 0_usize),
        }
    };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

/// Ends the process without its exit handlers, such as a sanitizer's search for leaks.
pub fn exit_at_once(code: c_int) -> ! {
    // SAFETY: it has no conditions.
    unsafe { libc::_exit(code) }
}

/// A forked copy of this process.
#[derive(Debug)]
#[must_use = "`join` tells whether the child failed"]
pub struct Fork(Pid);

/// Forks, and calls `f` in the child only. Call it inside [`alone`](crate::alone).
pub fn fork(f: impl FnOnce()) -> Fork {
    // SAFETY: glibc's allocator works in a child, and `alone` keeps other tests and their locks away.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "{}", io::Error::last_os_error());
    Fork(Pid::from_raw(pid).unwrap_or_else(|| {
        // SAFETY: it touches no memory. The signal ends a child that hangs.
        unsafe { libc::alarm(crate::LIMIT.as_secs() as u32 / 2) };
        exit_at_once(panic::catch_unwind(AssertUnwindSafe(f)).is_err().into())
    }))
}

impl Fork {
    /// The child's process id.
    pub fn id(&self) -> Pid {
        self.0
    }

    /// Holds the thread until the child has ended, and says how it did.
    pub fn status(self) -> std::process::ExitStatus {
        let (_, status) = waitpid(Some(self.0), WaitOptions::empty()).unwrap().unwrap();
        std::os::unix::process::ExitStatusExt::from_raw(status.as_raw())
    }

    /// Holds the thread until the child has ended, and fails if that did.
    #[track_caller]
    pub fn join(self) {
        let status = self.status();
        assert!(status.success(), "the forked child ended with {status}");
    }
}

/// Holds this thread until each of `threads`, from [`this_thread`], waits in the kernel.
pub fn block_until_asleep(threads: &[Thread]) {
    block_until(|| threads.iter().all(|thread| is_asleep(thread)));
}

/// How many descriptors the process has open. It leaves out files in `/proc` and `/sys`, which glibc's malloc
/// reads for a moment on any thread.
pub fn open_descriptors() -> usize {
    let entries = fs::read_dir("/proc/self/fd").unwrap();
    let targets = entries.filter_map(|entry| fs::read_link(entry.unwrap().path()).ok());
    targets.filter(|target| !target.starts_with("/proc") && !target.starts_with("/sys")).count()
}

/// How many threads the process has. One that was just joined may be counted for a moment longer.
pub fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}
