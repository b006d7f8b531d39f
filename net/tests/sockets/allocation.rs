//! Sending, receiving and waiting allocate nothing once a socket is in use.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use withy_harness::on_workers;

use crate::fixtures::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to `System` unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the ones that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` took the block from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn round_trips_allocate_nothing() {
    fn check<S: End>() {
        const ROUNDS: usize = 500;
        let (client, server) = S::pair().unwrap();
        let echo = withy::spawn_local(move || {
            for _ in 0..2 * ROUNDS {
                assert_eq!(server.get(&mut [0; 8]).and(server.put(b"x")).unwrap(), 1);
            }
            server
        });
        let allocations = || {
            let before = ALLOCATIONS.get();
            for _ in 0..ROUNDS {
                assert_eq!(client.put(b"x").and(client.get(&mut [0; 8])).unwrap(), 1);
            }
            ALLOCATIONS.get() - before
        };
        allocations();
        // A few are the worker's: it may grow a queue, and it retires the echo task.
        let count = allocations();
        assert!(count < 10, "{count} allocations in {ROUNDS} round trips");
        echo.join().unwrap();
    }
    on_workers(1, || for_each!(end, check));
}
