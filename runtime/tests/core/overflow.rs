//! Stack overflows.

use std::hint::black_box;
use std::process::Output;
use std::thread;

use withy::{Generator, Runtime};
use withy_harness::in_child;
use withy_harness::probes::*;

fn recurse() -> u8 {
    let frame = black_box([1; 200]);
    if black_box(true) { recurse() & black_box(frame)[7] } else { 0 }
}

/// Runs `f` in a child process, which must abort with a message that has `parts`.
fn assert_aborts(parts: &[&str], f: fn()) {
    let Some(output) = in_child(f) else { return };
    #[cfg(unix)]
    let has_aborted =
        std::os::unix::process::ExitStatusExt::signal(&output.status) == Some(libc::SIGABRT);
    // It is `STATUS_STACK_BUFFER_OVERRUN`, as after any `abort`.
    #[cfg(windows)]
    let has_aborted = output.status.code() == Some(0xc000_0409_u32.cast_signed());
    assert!(has_aborted, "{output:?}");
    let parts = [&["withy: stack overflow: "], parts, &["overflowed", "stack_size"]].concat();
    assert_says(String::from_utf8_lossy(&output.stderr), &parts);
}

#[test]
fn endless_recursion_among_many_stacks_names_the_task_and_aborts() {
    assert_aborts(&["task ", "\"deep\", spawned at ", file!()], || {
        withy::run(|| {
            (0..100).for_each(|_| drop(withy::spawn(until_cancelled)));
            named("deep").spawn(recurse).unwrap().join().unwrap();
        });
    });
}

#[test]
fn an_overflow_on_another_worker_is_reported() {
    assert_aborts(&["task "], || {
        Runtime::new().workers(2).run(|| spawn_elsewhere(recurse).join().unwrap()).unwrap();
    });
}

#[test]
fn a_frame_larger_than_the_guard_page_does_not_jump_it() {
    withy_harness::skip_if!(withy_harness::is_sanitized(), "a sanitized build has no stack probes");
    assert_aborts(&["\"wide\""], || {
        let wide = || black_box(&mut [0_u8; 200 << 10]).len();
        withy::run(|| named("wide").stack_size(64 << 10).spawn(wide).unwrap().join().unwrap());
    });
}

#[test]
fn an_overflow_in_a_generator_names_the_task_that_runs_it() {
    assert_aborts(&["a generator in task ", "\"root\""], || {
        withy::run(|| Generator::new(|out| out.emit(recurse())).next());
    });
}

#[test]
fn an_overflow_in_a_generator_on_a_plain_thread_is_reported() {
    assert_aborts(&["a generator has"], || {
        Generator::new(|out| out.emit(recurse())).next();
    });
}

#[test]
fn the_overflow_of_a_plain_thread_is_still_reported_by_std() {
    let overflow = || drop(withy::run(|| thread::spawn(recurse).join()));
    let Some(Output { status, stderr, .. }) = in_child(overflow) else { return };
    let report = String::from_utf8_lossy(&stderr);
    assert!(!status.success() && report.contains("overflow") && !report.contains("withy:"));
}
