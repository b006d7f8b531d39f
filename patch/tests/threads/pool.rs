//! Blocks are made in bursts, and given back.

use std::collections::HashSet;
use std::sync::{Barrier, Mutex};
use std::thread;

use withy_harness::heap::{Counting, process_heap_bytes};
use withy_harness::system::{is_emulated, is_resident};
use withy_harness::{alone, open_descriptors, skip_if, threads, wait_until};

use crate::identity::at_end;
use crate::stage::*;

#[global_allocator]
static HEAP: Counting = Counting;

#[test]
fn the_memory_of_a_burst_goes_back_and_its_addresses_serve_again() {
    const BURST: usize = 1000;
    adopting_alone(|| {
        let burst = || {
            let (all_there, blocks) = (Barrier::new(BURST), Mutex::new(HashSet::new()));
            let arrive = || {
                blocks.lock().unwrap().insert(own_id());
                all_there.wait();
            };
            thread::scope(|scope| (0..BURST).for_each(|_| drop(scope.spawn(arrive))));
            blocks.into_inner().unwrap()
        };
        let first = burst();
        assert_eq!(first.len(), BURST);
        let resident = || first.iter().filter(|&&block| is_resident(block as usize)).count();
        wait_until("the memory has gone back", || resident() < BURST / 10);
        assert!(burst().intersection(&first).count() > BURST * 8 / 10);
    });
}

#[test]
fn threads_that_have_ended_leave_nothing_on_the_heap() {
    skip_if!(is_emulated(), "its 20,000 threads take minutes under an emulator");
    const ROUNDS: usize = 10_000;
    adopting_alone(|| {
        let round = |_| {
            withy::spawn(|| at_end(|| ())).join().unwrap();
            thread::spawn(|| at_end(|| ())).join().unwrap();
        };
        (0..100).for_each(round);
        let before = process_heap_bytes();
        (0..ROUNDS).for_each(round);
        let grown = process_heap_bytes().saturating_sub(before);
        assert!(grown < 4 * ROUNDS, "{ROUNDS} rounds left {grown} bytes");
    });
}

#[test]
fn a_run_whose_threads_have_ended_leaves_no_kernel_thread_behind() {
    alone(|| {
        let before = threads();
        for _ in 0..3 {
            assert_eq!(adopting(2, || thread::spawn(|| 1).join().unwrap()), 1);
        }
        wait_until("its threads have ended", || threads() <= before);
    });
}

#[test]
fn a_thread_that_outlives_its_run_keeps_only_its_own_worker() {
    alone(|| {
        let leave_one = |workers| {
            let before = open_descriptors();
            adopting(workers, || {
                drop(thread::spawn(|| {
                    loop {
                        thread::park()
                    }
                }))
            });
            before
        };
        let before = leave_one(1);
        let for_one_worker = open_descriptors() - before;
        let before = leave_one(6);
        wait_until("the others have ended", || open_descriptors() <= before + 2 * for_one_worker);
    });
}
