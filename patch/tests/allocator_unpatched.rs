//! Virtual threads under a global allocator that gives up the processor while it holds a lock.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;

use withy::{Runtime, channel};
use withy_harness::within_limit;
use withy_patch::{VirtualThreads, unpatched};

struct Locking(Mutex<()>);

impl Locking {
    /// Without `unpatched`, the test hangs.
    fn locked<T>(&self, f: impl FnOnce() -> T) -> T {
        unpatched(|| {
            let _guard = self.0.lock();
            // This makes others often find the lock taken.
            std::thread::yield_now();
            f()
        })
    }
}

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for Locking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.locked(|| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        self.locked(|| unsafe { System.dealloc(block, layout) });
    }
}

#[global_allocator]
static ALLOCATOR: Locking = Locking(Mutex::new(()));

#[test]
fn an_allocator_that_locks_inside_unpatched_serves_several_workers() {
    let root = || {
        let (sender, receiver) = channel::bounded(0);
        for _ in 0..20 {
            let sender = sender.clone();
            withy::spawn(move || (0..20).for_each(|n| sender.send(vec![n]).unwrap()));
        }
        drop(sender);
        receiver.iter().flatten().sum::<u32>()
    };
    let run = move || VirtualThreads::new(Runtime::new().workers(3)).run(root);
    assert_eq!(within_limit(run).unwrap(), 20 * 190);
}
