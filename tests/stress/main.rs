//! Random mixtures of everything that withy does, across workers, runtimes and plain threads.
//!
//! It runs for 2 seconds, or for `WITHY_STRESS_SECONDS`. A seed fixes what each actor tries, though not
//! the timing, so `WITHY_SEED` repeats one seed for all that time.
//!
//! This is the binary's only test, since it counts the process's threads and descriptors.

mod actor;
mod sharing;
mod sockets;
mod tasks;
mod world;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use withy::{Handle, Runtime};
use withy_harness::{open_descriptors, threads, wait_until, within_limit};

use crate::actor::Actor;
use crate::world::World;

/// Planned panics skip the hook, so any that reaches it is a failure, whoever catches it.
static FAILED: AtomicBool = AtomicBool::new(false);

#[test]
fn a_random_workload_ends_with_nothing_lost_doubled_or_left_behind() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        FAILED.store(true, SeqCst);
        report(info);
    }));
    let time = Duration::from_secs(number("WITHY_STRESS_SECONDS").unwrap_or(2));
    let (start, chosen) = (Instant::now(), number("WITHY_SEED"));
    let before = (threads(), open_descriptors(), mapped_stack_bytes());

    for count in 0.. {
        let seed = chosen.unwrap_or(count);
        let world = Arc::new(World::new());
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let shared = world.clone();
            within_limit(move || round(&shared, Rng::with_seed(seed)));
            world.check();
        }));
        for runtime in world.runtimes().iter().filter(|_| outcome.is_err()) {
            println!("{}", runtime.dump());
        }
        drop(world);
        let outcome = outcome.and_then(|()| panic::catch_unwind(|| assert_nothing_is_left(before)));
        assert!(outcome.is_ok() && !FAILED.load(SeqCst), "failed with WITHY_SEED={seed}");
        if start.elapsed() >= time {
            return println!("{} rounds passed", count + 1);
        }
    }
}

fn number(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{variable} must be a whole number")))
}

/// Runs a runtime or two, which each end when their root does, and some plain threads beside them.
fn round(world: &Arc<World>, mut rng: Rng) {
    thread::scope(|scope| {
        for _ in 0..rng.usize(1..=2) {
            let runtime = Runtime::new()
                .workers(rng.usize(1..=3))
                .blocking_threads(rng.usize(0..=1), rng.usize(1..=4))
                .stall_warning(rng.bool().then_some(Duration::from_millis(4)));
            let runtime = withy_harness::in_chosen_mode(runtime);
            let mut root = Actor::new(world, rng.fork());
            let root = move || {
                root.world.add_runtime(Handle::current().unwrap());
                root.live();
            };
            scope.spawn(move || actor::catch(|| withy_harness::run(runtime, root).unwrap()));
        }
        for _ in 0..rng.usize(0..=2) {
            let mut actor = Actor::new(world, rng.fork());
            scope.spawn(move || actor::catch(|| actor.live()));
        }
    });
}

fn assert_nothing_is_left((thread_count, descriptors, stack_bytes): (usize, usize, usize)) {
    assert_eq!(open_descriptors(), descriptors, "descriptors are left");
    assert_eq!(mapped_stack_bytes(), stack_bytes, "stacks are left");
    wait_until("every thread has ended", || threads() <= thread_count);
}

/// What the process has mapped while a lone root runs.
fn mapped_stack_bytes() -> usize {
    let run = || Runtime::new().stall_warning(None);
    // A generator may give its stack back after the last runtime has unmapped the empty slabs.
    run().run(|| ()).unwrap();
    run().run(|| Handle::current().unwrap().metrics().mapped_stack_bytes).unwrap()
}
