//! `run`, the settings of a `Runtime`, and `Handle`.

use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::{Arc, Barrier};
use std::{panic, thread};

#[cfg(unix)]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use withy::{Handle, Metrics, Runtime, spawn, task};
use withy_harness::heap::assert_heap_stays_flat;
use withy_harness::probes::*;
#[cfg(unix)]
use withy_harness::system::{drop_privileges, exit_at_once, is_emulated};
use withy_harness::*;

#[test]
fn the_root_runs_on_the_calling_thread_and_may_borrow_what_is_not_send() {
    within_limit(|| {
        for workers in [1, 3] {
            let (shared, mut seen) = (Rc::new(7), None);
            let result = Runtime::new().workers(workers).run(|| {
                seen = Some((thread::current().id(), metrics().workers));
                shared.clone()
            });
            assert_eq!(*result.unwrap(), 7);
            assert_eq!(seen, Some((thread::current().id(), workers)));
            assert!(task::current().is_none() && Handle::current().is_none());
        }
    });
}

#[test]
fn there_is_one_worker_by_default_and_zero_means_one_for_each_core() {
    assert_eq!(within_limit(|| withy::run(|| metrics().workers)), 1);
    assert_eq!(on(Runtime::default(), || metrics().workers), 1);
    let cores = thread::available_parallelism().unwrap().get();
    assert_eq!(on_workers(0, || metrics().workers), cores);
}

#[test]
fn settings_that_conflict_are_refused_by_name() {
    for (runtime, cause) in [
        (Runtime::new().blocking_threads(0, 0), "blocking_threads(0, 0)"),
        (Runtime::new().blocking_threads(3, 2), "blocking_threads(3, 2)"),
        (Runtime::new().virtual_time(true).workers(2), "virtual time needs workers(1)"),
        (Runtime::new().virtual_time(true).workers(0), "virtual time needs workers(1)"),
    ] {
        let journal = Journal::default();
        let (held, ran) = (on_drop(journal.noting("dropped")), journal.noting("ran"));
        let error = within_limit(|| runtime.run(|| (ran(), drop(held)))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_says(error, &["cannot start the withy runtime", cause]);
        assert_eq!(journal.events(), ["dropped"]);
    }
}

#[test]
fn run_inside_a_task_panics_and_does_no_harm() {
    on_each_runtime(|| {
        assert_says(panic_of(|| withy::run(|| ())), &["cannot run a withy runtime inside a task"]);
        assert_eq!(spawn(|| 1).join().unwrap(), 1);
    });
}

#[test]
fn runtimes_run_on_many_threads_at_once_and_again() {
    within_limit(|| {
        let all_running = Arc::new(Barrier::new(4));
        let threads = [1, 2, 1, 2].map(|workers| {
            let all_running = all_running.clone();
            let root = move || {
                let task = spawn(|| withy::unblock(|| 5));
                all_running.wait();
                (task.join().unwrap(), metrics().workers)
            };
            let run = move || Runtime::new().workers(workers).run(&root).unwrap();
            (workers, thread::spawn(move || [run(), run(), run()]))
        });
        for (workers, thread) in threads {
            assert_eq!(thread.join().unwrap(), [(5, workers); 3]);
        }
    });
}

#[test]
fn a_pool_job_can_run_a_runtime_of_its_own() {
    let inner = || withy::run(|| spawn(|| withy::unblock(|| 3)).join().unwrap());
    assert_eq!(on_workers(1, move || withy::unblock(inner)), 3);
}

#[test]
fn run_leaves_no_thread_or_descriptor_though_handles_and_wakers_live_on() {
    alone(|| {
        let (socket, _peer) = socket_pair();
        let (descriptors, threads_before) = (open_descriptors(), threads());
        let root = || {
            let read = || std::io::Read::read(&mut &socket, &mut [0]);
            withy::with_timeout(MS, read).unwrap_err();
            withy::unblock(|| ());
            (Handle::current(), task::waker(), task::current(), spawn(until_cancelled))
        };
        for workers in [1, 3] {
            let _kept = Runtime::new().workers(workers).blocking_threads(2, 4).run(root).unwrap();
            assert_eq!(open_descriptors(), descriptors);
            wait_until("the threads are gone", || threads() == threads_before);
        }
    });
}

#[test]
fn runtimes_that_follow_one_another_leave_nothing_on_the_heap() {
    alone(|| assert_heap_stays_flat(|| Runtime::new().stall_warning(None).run(|| ()).unwrap()));
}

#[test]
fn each_of_seventy_workers_runs_a_task() {
    const WORKERS: usize = 70;
    alone(|| {
        on_workers(WORKERS, || {
            let all_running = Barrier::new(WORKERS);
            withy::scope(|scope| {
                (1..WORKERS).for_each(|_| drop(scope.spawn(|| all_running.wait())));
                all_running.wait();
            });
        });
    });
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn a_start_that_runs_out_of_descriptors_fails_and_leaves_nothing() {
    alone(|| {
        let (descriptors, threads_before) = (open_descriptors(), threads());
        let limit = getrlimit(Resource::Nofile);
        let current = Some(descriptors as u64 + 8);
        setrlimit(Resource::Nofile, Rlimit { current, ..limit }).unwrap();
        let error = Runtime::new().workers(64).run(|| ()).unwrap_err();
        setrlimit(Resource::Nofile, limit).unwrap();
        assert_says(error, &["cannot start the withy runtime", "Too many open files"]);
        assert_eq!(open_descriptors(), descriptors);
        wait_until("the threads are gone", || threads() == threads_before);
    });
}

#[test]
fn a_plain_thread_spawns_through_a_handle_and_joins() {
    on_each_runtime(|| {
        let (handle, workers) = (Handle::current().unwrap(), metrics().workers);
        let outsider = move || handle.spawn(|| metrics().workers).unwrap().join().unwrap();
        assert_eq!(withy::unblock(|| thread::spawn(outsider).join().unwrap()), workers);
    });
}

#[test]
fn a_handle_spawns_in_its_own_runtime_and_not_the_callers() {
    on_workers(2, || {
        let outer = Handle::current().unwrap();
        let ask = || outer.spawn(|| metrics().workers).unwrap().join().unwrap();
        assert_eq!(withy::unblock(|| withy::run(ask)), 2);
    });
}

#[test]
fn the_handle_of_an_ended_runtime_refuses_tasks_and_shows_nothing() {
    let (handle, journal) = (on_workers(2, || Handle::current().unwrap()), Journal::default());
    let held = on_drop(journal.noting("dropped"));
    let error = handle.spawn(move || drop(held)).unwrap_err();
    assert_eq!(error.to_string(), "cannot spawn a task: its runtime has ended");
    assert_eq!(journal.events(), ["dropped"]);
    assert_eq!(handle.metrics(), Metrics::default());
    assert_eq!(handle.dump().to_string(), "task dump: 0 tasks\n");
}

#[test]
fn a_runtime_works_in_a_destructor_during_a_panic() {
    let journal = Journal::default();
    let noted = journal.clone();
    let farewell =
        move || noted.note(withy::run(|| spawn(|| withy::sleep(MS)).join().unwrap().is_ok()));
    let body = || {
        let _last = on_drop(farewell);
        unwind("outside");
    };
    assert_eq!(panic_in(within_limit(|| panic::catch_unwind(body))), "outside");
    assert_eq!(journal.events(), ["true"]);
}

#[test]
#[cfg(unix)] // It is about a call of Linux.
fn run_works_after_dropping_privileges_on_a_kernel_without_pr_get_auxv() {
    skip_if!(is_emulated(), "an emulator keeps seccomp from its guest");
    alone(|| {
        old_kernel::without_pr_get_auxv();
        drop_privileges();
        on_each_runtime(|| {
            time_out_on_a_socket();
            assert_eq!(spawn(|| withy::unblock(|| 7)).join().unwrap(), 7);
            assert_eq!(withy::Generator::new(|out| out.emit(7)).next(), Some(7));
        });
        exit_at_once(0);
    });
}
