//! An allocator that counts. A test binary that reads the counts makes it its `#[global_allocator]`.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The system's allocator, with counts.
#[derive(Debug)]
pub struct Counting;

static PROCESS_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static BYTES: Cell<isize> = const { Cell::new(0) };
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call goes to `System` unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PROCESS_BYTES.fetch_add(layout.size(), Relaxed);
        BYTES.set(BYTES.get() + layout.size() as isize);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        PROCESS_BYTES.fetch_sub(layout.size(), Relaxed);
        BYTES.set(BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The bytes that all threads hold. It means something only inside [`alone`](crate::alone).
pub fn process_heap_bytes() -> usize {
    assert_installed();
    PROCESS_BYTES.load(Relaxed)
}

/// The bytes that this thread has allocated, less those that it has freed.
pub fn heap_bytes() -> isize {
    assert_installed();
    BYTES.get()
}

/// How often this thread has allocated.
pub fn allocations() -> usize {
    assert_installed();
    ALLOCATIONS.get()
}

/// Under another allocator every count stays zero, and every bound on one would hold.
fn assert_installed() {
    assert!(PROCESS_BYTES.load(Relaxed) > 0, "make `Counting` the `#[global_allocator]`");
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
