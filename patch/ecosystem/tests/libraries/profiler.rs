//! The `pprof` crate, as published, on tasks that do little but switch.

use std::hint::black_box;
use std::time::{Duration, Instant};

use withy::Runtime;
use withy_patch::VirtualThreads;

#[inline(never)]
fn churn_and_yield(until: Instant) {
    while Instant::now() < until {
        (0..20).for_each(|number| _ = black_box(number));
        withy::yield_now();
    }
}

/// Profiles four tasks, until a sample has found one of them.
fn profile() {
    let has_found_task = |_| {
        let profiler = pprof::ProfilerGuard::new(2000).unwrap();
        let until = Instant::now() + Duration::from_secs(1);
        withy::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| churn_and_yield(until)))));
        format!("{:?}", profiler.report().build().unwrap()).contains("churn_and_yield")
    };
    assert!((0..30).any(has_found_task));
}

#[test]
fn pprof_finds_the_function_that_a_task_of_either_kind_runs() {
    withy_harness::alone(|| {
        withy::run(profile);
        VirtualThreads::new(Runtime::new()).run(profile).unwrap();
    });
}
