//! Scopes: borrowing, the regions that their tasks inherit, and panics.

use std::cell::Cell;
use std::time::Duration;

use withy::time::now;
use withy::{CancelToken, is_cancelled, scope, shield, sleep, spawn, with_timeout};
use withy_harness::heap::assert_heap_stays_flat;
use withy_harness::probes::*;
use withy_harness::{
    alone, capture_logs, everywhere, in_virtual_time, on_each_runtime, on_workers, wait_until,
};

/// Why a task `depth` scopes down is cancelled. The bodies wait in a shield, so they pass nothing on.
fn cause_at(depth: u32) -> String {
    if depth == 0 {
        return until_cancelled();
    }
    scope(|scope| {
        let task = scope.spawn(|| cause_at(depth - 1));
        shield(|| task.join().unwrap())
    })
}

#[test]
fn a_scope_waits_for_tasks_that_borrow_and_for_those_that_they_spawn() {
    on_each_runtime(|| {
        let (mut numbers, local) = ([1, 2, 3], Cell::new(0));
        let value = scope(|scope| {
            for number in &mut numbers {
                scope.spawn(|| drop(scope.spawn(|| sleep(MS).map(|()| *number *= 2))));
            }
            scope.spawn_local(|| sleep(MS).map(|()| local.set(1)));
            "value"
        });
        assert_eq!((value, numbers, local.get()), ("value", [2, 4, 6], 1));
    });
}

#[test]
fn unjoined_results_are_dropped_before_the_scope_ends() {
    on_each_runtime(|| {
        let mut dropped = false;
        scope(|scope| drop(scope.spawn(|| on_drop(|| dropped = sleep(MS).is_ok()))));
        assert!(dropped);
    });
}

#[test]
fn a_scoped_handle_cancels_only_its_own_task() {
    on_each_runtime(|| {
        scope(|scope| {
            let task = named("one").spawn_scoped(scope, until_cancelled).unwrap();
            assert_eq!((task.task().name(), task.is_finished()), (Some("one"), false));
            assert!(with_timeout(MS, || task.wait()).is_err());
            task.cancel();
            assert_eq!((task.wait(), task.is_finished()), (Ok(()), true));
            assert_eq!(task.join().unwrap(), why::TASK);
            assert!(!is_cancelled() && !scope.spawn(is_cancelled).join().unwrap());
        });
    });
}

#[test]
fn cancel_reaches_the_body_and_tasks_present_and_future_but_not_the_caller() {
    on_each_runtime(|| {
        let causes = scope(|scope| {
            let early = scope.spawn(|| cause_at(2));
            scope.spawn(|| sleep(MS).map(|()| scope.cancel()));
            let body = until_cancelled();
            let late = scope.spawn(until_cancelled);
            shield(|| [body, early.join().unwrap(), late.join().unwrap()])
        });
        assert_eq!(causes, [why::SCOPE; 3]);
        assert!(!is_cancelled());
    });
}

#[test]
fn a_scope_is_a_region_on_a_plain_thread_too() {
    everywhere(|| assert_eq!(scope(|scope| (scope.cancel(), until_cancelled()).1), why::SCOPE));
}

#[test]
fn tasks_inherit_the_nearest_deadline_around_their_scope() {
    in_virtual_time(|| {
        let began = now();
        assert_eq!(with_timeout(SECOND, || with_timeout(HOUR, || cause_at(3))), why::DEADLINE);
        assert_eq!(with_timeout(HOUR, || with_timeout(SECOND, || cause_at(3))), why::DEADLINE);
        assert_eq!(now() - began, 2 * SECOND);
    });
}

#[test]
fn tasks_inherit_tokens_and_the_callers_own_cancel_whenever_those_come() {
    on_each_runtime(|| {
        let token = CancelToken::new();
        let region = token.clone();
        let twice = || [cause_at(3), cause_at(3)];
        let tasks = [spawn(twice), spawn(move || region.run(|| CancelToken::new().run(twice)))];
        wait_until("both chains are whole", || {
            (metrics().tasks_alive, metrics().tasks_ready) == (9, 0)
        });
        tasks[0].cancel();
        token.cancel();
        assert_eq!(tasks.map(|task| task.join().unwrap()), [[why::TASK; 2], [why::TOKEN; 2]]);
    });
}

#[test]
fn tasks_inherit_no_region_that_is_hidden_or_is_only_around_their_spawn() {
    on_each_runtime(|| {
        withy::task::current().unwrap().cancel();
        let slept = with_timeout(Duration::ZERO, || {
            shield(|| {
                scope(|scope| {
                    with_timeout(Duration::ZERO, || scope.spawn(|| sleep(MS))).join().unwrap()
                })
            })
        });
        assert_eq!(slept, Ok(()));
    });
}

#[test]
fn a_cancelled_scope_still_waits_for_its_tasks() {
    in_virtual_time(|| {
        let began = now();
        with_timeout(SECOND, || scope(|scope| drop(scope.spawn(|| shield(|| sleep(HOUR))))));
        assert_eq!(now() - began, HOUR);
    });
}

#[test]
fn a_panic_cancels_the_siblings_and_goes_on_when_they_have_ended() {
    on_each_runtime(|| {
        for in_body in [false, true] {
            let mut cause = String::new();
            let message = panic_of(|| {
                scope(|scope| {
                    scope.spawn(|| cause = cause_at(1));
                    if in_body {
                        unwind("first")
                    } else {
                        drop(scope.spawn(|| unwind("first")))
                    }
                    assert_eq!(until_cancelled(), why::SCOPE_PANICKED);
                })
            });
            assert_eq!((&*message, &*cause), ("first", why::SCOPE_PANICKED));
        }
    });
}

#[test]
fn a_panic_fails_the_scope_only_once_its_handle_is_dropped_unjoined() {
    on_each_runtime(|| {
        scope(|scope| assert_eq!(panic_in(scope.spawn(|| unwind("joined")).join()), "joined"));
        let mut cancelled = [true, false];
        let message = panic_of(|| {
            scope(|scope| {
                let task = scope.spawn(|| unwind("dropped"));
                task.wait().unwrap();
                cancelled = [is_cancelled(), (drop(task), is_cancelled()).1];
            })
        });
        assert_eq!((&*message, cancelled), ("dropped", [false, true]));
    });
}

#[test]
fn later_panics_in_a_scope_are_logged() {
    alone(|| {
        capture_logs(log::LevelFilter::Error);
        let root = || {
            scope(|scope| {
                scope.spawn(|| unwind("first"));
                scope.spawn(|| unwind("second"));
                until_cancelled();
                unwind("third");
            })
        };
        assert_eq!(panic_of(|| withy::run(root)), "first");
        assert_eq!(["first", "second", "third"].map(|it| logs_with(it).len()), [0, 1, 1]);
    });
}

#[test]
fn a_plain_thread_spawns_on_the_scope_of_a_task() {
    on_each_runtime(|| {
        let number = 7;
        let read = scope(|scope| withy::unblock(|| scope.spawn(|| number).join().unwrap()));
        assert_eq!(read, 7);
    });
}

#[test]
fn ended_scopes_leave_nothing_with_their_callers_regions() {
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "the worker frees what the task counts as its own"
    );
    in_virtual_time(|| {
        let step = || scope(|scope| drop(scope.spawn(|| sleep(SECOND))));
        CancelToken::new().run(|| assert_heap_stays_flat(step));
    });
}

#[test]
fn a_runtime_cancels_the_tasks_that_it_holds_for_the_scope_of_another() {
    on_workers(1, || {
        withy::scope(|scope| {
            let nap = || withy::sleep(Duration::from_secs(20));
            let task = withy::unblock(|| withy::run(|| scope.spawn_local(nap)));
            let cancelled = task.join().unwrap().unwrap_err();
            assert!(cancelled.to_string().contains("root"), "{cancelled}");
        });
    });
}
