//! Sending, receiving and waiting allocate nothing once a socket is in use.

use withy_harness::heap::{self, Counting};
use withy_harness::on_workers;

use crate::fixtures::*;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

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
            let before = heap::allocations();
            for _ in 0..ROUNDS {
                assert_eq!(client.put(b"x").and(client.get(&mut [0; 8])).unwrap(), 1);
            }
            heap::allocations() - before
        };
        allocations();
        // A few are the worker's: it may grow a queue, and it retires the echo task.
        let count = allocations();
        assert!(count < 10, "{count} allocations in {ROUNDS} round trips");
        echo.join().unwrap();
    }
    on_workers(1, || for_each!(end, check));
}
