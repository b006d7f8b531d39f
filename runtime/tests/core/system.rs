//! What the allocator and the kernel know about this process.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr};

use rustix::param::page_size;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use withy_harness::probes::block_until;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The bytes that this thread has allocated, less those that it has freed.
pub fn heap_bytes() -> isize {
    HELD.get()
}

/// Fails if calling `step` again and again leaves more and more on this thread's heap.
#[track_caller]
pub fn assert_heap_stays_flat(mut step: impl FnMut()) {
    const STEPS: isize = 1000;
    (0..10).for_each(|_| step());
    let before = heap_bytes();
    (0..STEPS).for_each(|_| step());
    let grown = heap_bytes() - before;
    assert!(grown < 4 * STEPS, "{STEPS} steps left {grown} bytes");
}

/// An emulator keeps memory limits from its guest, and needs mappings of its own.
pub fn is_emulated() -> bool {
    env::var_os("WITHY_TEST_RUNNER").is_some()
}

/// Lets the process map only `room` more bytes while `f` runs.
pub fn with_address_space<T>(room: u64, f: impl FnOnce() -> T) -> T {
    // A thread that is still starting, such as the watchdog, maps memory of its own.
    block_until(|| context_switches_of_sleepers().is_some());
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

/// Where the kernel describes the calling thread.
pub fn this_thread() -> PathBuf {
    fs::canonicalize("/proc/thread-self").unwrap()
}

pub fn is_asleep(thread: &Path) -> bool {
    fs::read_to_string(thread.join("status")).unwrap().contains("(sleeping)")
}

/// Asks that a thread which wakes this one keep its core, and so get to do its next step first.
pub fn let_wakers_go_on() {
    // SAFETY: all zeros is a valid `sched_param`, and the call only reads it.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}
