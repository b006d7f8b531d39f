//! Virtual threads under a global allocator that takes one of std's locks, and knows nothing of withy.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::thread;

use withy::{Runtime, channel};
use withy_harness::within_limit;
use withy_patch::{VirtualThreads, unpatched};

struct Locking(Mutex<()>);

impl Locking {
    fn locked<T>(&self, f: impl FnOnce() -> T) -> T {
        let _guard = self.0.lock();
        // This stands for the kernel preempting the holder, and makes others often find the lock taken.
        unpatched(thread::yield_now);
        f()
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

fn run<T: Send + 'static>(workers: usize, root: fn() -> T) -> T {
    within_limit(move || VirtualThreads::new(Runtime::new().workers(workers)).run(root)).unwrap()
}

#[test]
fn an_allocator_that_locks_serves_several_workers() {
    let root = || {
        let (sender, receiver) = channel::bounded(0);
        for _ in 0..20 {
            let sender = sender.clone();
            withy::spawn(move || (0..20).for_each(|n| sender.send(vec![n]).unwrap()));
        }
        drop(sender);
        receiver.iter().flatten().sum::<u32>()
    };
    assert_eq!(run(3, root), 20 * 190);
}

#[test]
fn a_wake_that_a_wait_on_a_lock_has_used_up_still_ends_the_next_park() {
    static LOCK: Mutex<()> = Mutex::new(());
    run(1, || {
        let (taken, is_taken) = channel::bounded(1);
        let waker = withy::task::waker();
        withy::spawn(move || {
            let _guard = LOCK.lock();
            taken.send(()).unwrap();
            (0..3).for_each(|_| withy::yield_now());
            waker.wake();
        });
        is_taken.recv().unwrap();
        drop(LOCK.lock());
        withy::task::park().unwrap();
    });
}
