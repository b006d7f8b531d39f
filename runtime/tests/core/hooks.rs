//! Panic hooks, and the line that names the task in a panic's report.

use std::fs::File;
use std::io::{self, Write};
#[cfg(unix)]
use std::os::fd::{AsFd, OwnedFd};
use std::panic;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[cfg(unix)]
use rustix::stdio::dup2_stderr;
use withy::{Runtime, shield, sleep, spawn, unblock};
use withy_harness::probes::*;
use withy_harness::system::{is_asleep, this_thread};
use withy_harness::{alone, in_child_with};

static REPORTS: AtomicUsize = AtomicUsize::new(0);

/// Sets a hook that makes waits of each kind, as one does that sends its report somewhere.
fn set_hook_that_waits() {
    panic::set_hook(Box::new(|_| {
        let caller = this_thread();
        unblock(|| block_until(|| caller == this_thread() || is_asleep(&caller)));
        let slept = shield(|| sleep(MS));
        withy::yield_now();
        REPORTS.fetch_add(slept.is_ok().into(), SeqCst);
    }));
}

fn assert_two_panics_are_reported() {
    let tasks = [spawn(|| panic!("first")), spawn(|| panic!("second"))];
    let messages = tasks.map(|task: withy::JoinHandle<()>| panic_in(task.join()));
    drop(panic::take_hook());
    assert_eq!((messages, REPORTS.load(SeqCst)), (["first", "second"].map(String::from), 2));
}

#[test]
fn a_hook_that_waits_and_was_set_before_run_reports_two_panics() {
    alone(|| {
        set_hook_that_waits();
        withy::run(assert_two_panics_are_reported);
    });
}

#[test]
fn a_hook_that_waits_and_was_set_inside_run_reports_two_panics() {
    alone(|| {
        withy::run(|| {
            set_hook_that_waits();
            assert_two_panics_are_reported();
        });
    });
}

#[test]
fn a_hook_that_has_waited_goes_on_before_a_task_that_its_worker_steals() {
    alone(|| {
        // The wait is long enough for the second task to become overdue.
        panic::set_hook(Box::new(|_| _ = shield(|| sleep(20 * MS))));
        let root = || {
            let release = Flag::default();
            let released = release.clone();
            spawn_elsewhere(move || released.block());
            // With one more task here, the next is placed on the worker that is stuck. Its timer
            // makes this worker look for events, and steal, when the hook's wait is over.
            waiting(|| sleep(HOUR));
            let second = spawn::<_, ()>(|| panic!("second"));
            let messages = [panic_of(|| panic!("first")), panic_in(second.join())];
            release.raise();
            (messages, metrics().steals)
        };
        let (messages, steals) = Runtime::new().workers(2).run(root).unwrap();
        drop(panic::take_hook());
        assert_eq!(messages, ["first", "second"]);
        assert!(steals > 0);
    });
}

fn fail_in_a_task() -> String {
    withy::run(|| panic_in(named("faulty").spawn::<_, ()>(|| panic!("on purpose")).unwrap().join()))
}

#[test]
fn the_line_that_names_the_task_is_captured_with_the_rest_of_a_tests_output() {
    let Some(output) = in_child_with("--show-output", || drop(fail_in_a_task())) else { return };
    assert!(output.status.success(), "{output:?}");
    assert_says(String::from_utf8_lossy(&output.stdout), &["\"faulty\"", file!(), "on purpose"]);
    assert!(!String::from_utf8_lossy(&output.stderr).contains("faulty"), "{output:?}");
}

#[test]
#[cfg(unix)] // Windows has no /dev/full and no `dup2`.
fn a_panic_stays_in_its_task_when_stderr_takes_nothing() {
    alone(|| {
        let (_, broken_pipe) = io::pipe().unwrap();
        let (_reader, mut full_pipe) = io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&full_pipe, true).unwrap();
        while full_pipe.write(&[0; 4096]).is_ok() {}
        let full_disk = File::options().write(true).open("/dev/full").unwrap();
        let read_only = File::open("/dev/null").unwrap();

        let real = io::stderr().as_fd().try_clone_to_owned().unwrap();
        let sinks: [OwnedFd; 4] =
            [broken_pipe.into(), full_pipe.into(), full_disk.into(), read_only.into()];
        for sink in sinks {
            dup2_stderr(sink).unwrap();
            let message = fail_in_a_task();
            dup2_stderr(&real).unwrap();
            assert_eq!(message, "on purpose");
        }
    });
}
