//! When stacks run out, the rest of the process goes on, and they come back.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, iter};

use withy::task::Builder;
use withy::{JoinHandle, Runtime, unblock, yield_now};
use withy_harness::probes::*;
use withy_harness::system::{fork, is_emulated, with_address_space};
use withy_harness::{alone, old_kernel, skip_if, wait_until};

const EMULATED: &str = "an emulator keeps memory limits and seccomp from its guest";

/// Starts tasks on this worker until there is no stack for another.
fn crowd() -> Vec<JoinHandle<String>> {
    let tasks = iter::from_fn(|| Builder::new().spawn_local(until_cancelled).ok()).collect();
    yield_now();
    tasks
}

/// Ends the tasks, and says how many there were.
fn disperse(tasks: Vec<JoinHandle<String>>) -> usize {
    tasks.iter().for_each(JoinHandle::cancel);
    tasks.into_iter().map(|task| assert_eq!(task.join().unwrap(), why::TASK)).count()
}

/// Fails unless the process can have `threads` more threads, and as many MiB from the heap.
fn assert_room_for(threads: usize) {
    let mut blocks = vec![Vec::<u8>::new(); threads];
    blocks.iter_mut().for_each(|block| block.try_reserve(1 << 20).expect("the heap has room"));
    let all_running = Barrier::new(threads);
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(|| all_running.wait())));
        unblock(|| all_running.wait());
    });
}

#[test]
fn stacks_leave_address_space_for_the_heap_and_for_threads() {
    skip_if!(is_emulated(), EMULATED);
    alone(|| {
        let fill = || {
            let tasks = crowd();
            assert_room_for(3);
            assert!(disperse(tasks) >= 100, "stacks got too little of the address space");
        };
        // Slabs come in large steps, so how much is left by chance depends on the limit.
        for mib in (256..320).step_by(4) {
            fork(|| withy::run(|| with_address_space(mib << 20, fill))).join();
        }
    });
}

#[test]
fn stacks_leave_mappings_for_the_heap_and_for_threads_where_each_guard_takes_one() {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap();
    let limit: usize = limit.trim().parse().unwrap();
    skip_if!(is_emulated(), EMULATED);
    skip_if!(limit > 300_000, "vm.max_map_count is too high to use up");
    alone(move || {
        old_kernel::without_guard_markers();
        let root = || {
            let tasks = crowd();
            assert_room_for(32);
            assert!(disperse(tasks) >= limit / 3, "stacks got too few of the mappings");
        };
        Runtime::new().stack_size(64 << 10).run(root).unwrap();
    });
}

#[test]
fn one_task_at_a_time_always_gets_a_stack_wherever_the_last_one_ended() {
    skip_if!(is_emulated(), EMULATED);
    alone(|| {
        let root = || {
            for _ in 0..500 {
                let mut task = None;
                wait_until("there is a stack", || {
                    task = Builder::new().spawn(|| ()).ok();
                    task.is_some()
                });
                // While the root holds this worker, the task can only run on the other.
                block_until(|| task.as_ref().unwrap().is_finished());
            }
        };
        Runtime::new().workers(2).run(|| with_address_space(48 << 20, root)).unwrap();
    });
}

#[test]
fn the_stacks_that_a_crowd_left_on_one_worker_serve_a_crowd_on_another() {
    skip_if!(is_emulated(), EMULATED);
    alone(|| {
        static FIRST_CROWD: AtomicUsize = AtomicUsize::new(0);
        let root = || {
            // Its worker goes on using a stack now and then, so it has no reason to give up the rest.
            spawn_elsewhere(|| {
                FIRST_CROWD.store(disperse(crowd()), SeqCst);
                while withy::sleep(MS).is_ok() {
                    drop(Builder::new().spawn_local(|| ()));
                }
            });
            wait_until("the first crowd has gone", || FIRST_CROWD.load(SeqCst) > 0);
            let mut tasks = Vec::new();
            wait_until("the second crowd is about as large", || {
                tasks.extend(crowd());
                tasks.len() >= FIRST_CROWD.load(SeqCst) * 3 / 4
            });
        };
        Runtime::new().workers(2).run(|| with_address_space(128 << 20, root)).unwrap();
    });
}
