//! Locks, channels, futures and `try_map`, through the public API.

mod broadcast;
mod cancellable_locks;
mod cancelling;
mod channels;
mod deadlocks;
mod futures;
mod locks;
mod once;
mod properties;
mod select;
mod select_conditions;
mod sleeping_futures;
mod try_map;
mod twins;
mod virtual_time;

use withy::JoinHandle;
use withy_harness::probes::{SECOND, cancelled};

#[global_allocator]
static ALLOCATOR: withy_harness::heap::Counting = withy_harness::heap::Counting;

/// Spawns a task on this worker, and returns once it has run to its first wait or its end.
fn start<T: 'static>(f: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    let task = withy::spawn_local(f);
    withy::yield_now();
    task
}

/// Runs `f(0)` to `f(5)` at once: on two plain threads, and in two tasks on each of two runtimes,
/// one with one worker and one with two.
fn from_all_sides(f: impl Fn(usize) + Sync) {
    let f = &f;
    std::thread::scope(|threads| {
        for workers in [1, 2] {
            threads.spawn(move || f(workers - 1));
            threads.spawn(move || {
                let tasks = || {
                    withy::scope(|scope| {
                        scope.spawn(|| f(workers * 2));
                        scope.spawn(|| f(workers * 2 + 1));
                    });
                };
                withy::Runtime::new().workers(workers).run(tasks).unwrap();
            });
        }
    });
}
