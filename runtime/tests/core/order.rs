//! The order in which one worker runs its tasks, and the trace that it logs of them.

use std::collections::HashSet;
use std::io::{Read, Write};

use log::LevelFilter;
use withy::{CancelToken, spawn, spawn_local, task, yield_now};
use withy_harness::portable::AsRawFd;
use withy_harness::probes::*;
use withy_harness::{alone, capture_logs, logs, on_workers};

#[test]
fn new_tasks_start_in_order_once_their_spawner_gives_way() {
    withy_harness::skip_if!(withy_harness::on_kernel_threads(), "threads start in any order");
    on_workers(1, || {
        let journal = Journal::default();
        spawn(journal.noting("a"));
        spawn_local(journal.noting("b"));
        spawn(journal.noting("c"));
        journal.note("root");
        yield_now();
        assert_eq!(journal.events(), ["root", "a", "b", "c"]);
    });
}

#[test]
fn tasks_that_yield_take_turns() {
    on_workers(1, || {
        let journal = Journal::default();
        withy::scope(|scope| {
            for (name, turns) in [("a", 3), ("b", 1), ("c", 2)] {
                let journal = &journal;
                scope.spawn(move || {
                    for _ in 0..turns {
                        journal.note(name);
                        yield_now();
                    }
                });
            }
        });
        assert_eq!(journal.events(), ["a", "b", "c", "a", "c", "a"]);
    });
}

#[test]
fn a_woken_task_goes_to_the_back_of_the_deque() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "a thread's wakes go by mail, which a spawn may pass"
    );
    on_workers(1, || {
        let (journal, token) = (Journal::default(), CancelToken::new());
        for name in ["first waiter", "second waiter"] {
            let (token, note) = (token.clone(), journal.noting(name));
            spawn(move || token.cancelled().map(|()| note()));
        }
        yield_now();
        spawn(journal.noting("before"));
        token.cancel();
        spawn(journal.noting("after"));
        yield_now();
        assert_eq!(journal.events(), ["before", "first waiter", "second waiter", "after"]);
    });
}

#[test]
fn a_task_that_is_woken_twice_is_resumed_once() {
    withy_harness::skip_if!(withy_harness::on_kernel_threads(), "a wake goes by mail");
    on_workers(1, || {
        let (sender, wakers) = std::sync::mpsc::channel();
        spawn(move || {
            sender.send(task::waker()).unwrap();
            until_cancelled()
        });
        yield_now();
        let waker = wakers.recv().unwrap();
        waker.wake_by_ref();
        waker.wake();
        assert_eq!(metrics().tasks_ready, 1);
        assert_eq!(switches_in(yield_now), 2);
    });
}

#[test]
fn the_worker_does_not_poll_inside_a_round() {
    withy_harness::skip_if!(withy_harness::on_threads(), "a spawn may wait for a block");
    on_workers(1, || {
        let (near, _far) = socket_pair();
        spawn(move || (&near).read(&mut [0]));
        let tasks: Vec<_> = (0..300).map(|_| spawn(|| metrics().polls)).collect();
        let polls: HashSet<_> = tasks.into_iter().map(|task| task.join().unwrap()).collect();
        assert_eq!(polls.len(), 1);
    });
}

#[test]
fn the_trace_log_has_each_spawn_wait_wake_and_end() {
    alone(|| {
        capture_logs(LevelFilter::Trace);
        let (task, fd, line) = withy::run(|| {
            let (near, far) = socket_pair();
            let fd = near.as_raw_fd();
            let body = move || {
                yield_now();
                (&near).read_exact(&mut [0]).unwrap();
                until_cancelled();
            };
            let (handle, line) = (named("traced").spawn(body).unwrap(), line!());
            let task = handle.task().clone();
            (0..2).for_each(|_| yield_now());
            (&far).write_all(b"!").unwrap();
            while logs_with(&format!("{task} waits for a timer")).is_empty() {
                withy::sleep(MS).unwrap();
            }
            handle.cancel();
            handle.join().unwrap();
            (task, fd, line)
        });

        let prefix = format!("TRACE {task} ");
        let logs = logs();
        let events: Vec<_> = logs.iter().filter_map(|it| it.strip_prefix(&prefix)).collect();
        assert_says(events[0], &[&format!("is spawned at {}:{line}:", file!())]);
        let recv = format!("waits for Recv(fd {fd})");
        let waits = ["yields", &recv, "wakes", "waits for a timer", "wakes"];
        assert_eq!(events[1..6], waits);
        assert_eq!(events[6..], ["yields", "ends"]);
        assert_eq!(logs_with(&format!("\"root\" waits for task {}", task.id())).len(), 1);
        assert_eq!(logs_with("\"root\" is spawned at").len(), 1);
        assert_eq!(logs_with("\"root\" ends").len(), 1);
    });
}

#[test]
fn an_uneventful_run_logs_nothing_above_trace() {
    alone(|| {
        capture_logs(LevelFilter::Debug);
        let runtime = withy::Runtime::new().workers(2).stall_warning(Some(HOUR));
        runtime.run(|| spawn(|| withy::sleep(MS)).join().unwrap().unwrap()).unwrap();
        assert_eq!(logs(), [""; 0]);
    });
}
