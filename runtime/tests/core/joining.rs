//! `join` and `wait`, and what a cancel does to each.

use std::thread;
use std::time::Duration;

use withy::time::now;
use withy::{
    CancelToken, is_cancelled, shield, sleep, spawn, spawn_local, with_timeout, yield_now,
};
use withy_harness::heap::assert_heap_stays_flat;
use withy_harness::probes::*;
use withy_harness::{in_virtual_time, on_each_runtime, on_workers};

#[test]
fn join_gives_the_result_or_the_very_payload_of_the_panic() {
    on_each_runtime(|| {
        let failing = spawn(|| std::panic::panic_any(42_u8));
        let fine = spawn(|| sleep(MS).map(|()| 7));
        assert_eq!(failing.join().unwrap_err().downcast_ref(), Some(&42_u8));
        assert_eq!(fine.join().unwrap(), Ok(7));
    });
}

#[test]
fn a_finished_task_is_joined_without_a_switch_even_by_a_cancelled_caller() {
    on_workers(1, || {
        let task = spawn(|| 7);
        assert!(!task.is_finished());
        yield_now();
        assert!(task.is_finished());
        let join = || assert_eq!((task.wait(), task.join().unwrap()), (Ok(()), 7));
        assert_eq!(with_timeout(Duration::ZERO, || switches_in(join)), 0);
    });
}

#[test]
fn a_join_that_times_out_cancels_the_task_and_waits_for_its_result() {
    in_virtual_time(|| {
        let (began, task) = (now(), spawn(|| (until_cancelled(), shield(|| sleep(HOUR)))));
        let (cause, slept) = with_timeout(SECOND, || task.join()).unwrap();
        assert_eq!((&*cause, slept), (why::DEADLINE, Ok(())));
        assert_eq!(now() - began, SECOND + HOUR);
    });
}

#[test]
fn a_cancel_passes_down_a_chain_of_joins() {
    fn chain(links: u32, waiters: Waiters) -> String {
        let inner = waiters.clone();
        waiters.call(|| match links {
            0 => until_cancelled(),
            _ => spawn(move || chain(links - 1, inner)).join().unwrap(),
        })
    }
    on_each_runtime(|| {
        let waiters = Waiters::default();
        let inner = waiters.clone();
        let first = spawn(|| chain(5, inner));
        waiters.wait_for(6);
        first.cancel();
        assert_eq!(first.join().unwrap(), why::TASK);
    });
}

#[test]
fn a_wait_that_is_cancelled_leaves_the_task_running() {
    on_each_runtime(|| {
        let go = CancelToken::new();
        let awaited = go.clone();
        let task = spawn(move || (awaited.cancelled(), is_cancelled()));
        assert!(with_timeout(MS, || task.wait()).unwrap_err().is_timeout());
        assert!(!task.is_finished());
        go.cancel();
        assert_eq!(task.wait(), Ok(()));
        assert!(task.is_finished());
        assert_eq!(task.join().unwrap(), (Ok(()), false));
    });
}

#[test]
fn a_wait_succeeds_if_the_task_ends_before_the_cancelled_waiter_runs() {
    on_workers(1, || {
        let token = CancelToken::new();
        let stop = token.clone();
        let task = spawn(move || stop.cancel());
        assert_eq!(token.run(|| task.wait()), Ok(()));
    });
}

#[test]
fn many_tasks_and_threads_wait_for_one_task() {
    on_each_runtime(|| {
        let (task, waiters) = (spawn(until_cancelled), Waiters::default());
        let wait = || waiters.call(|| task.wait());
        withy::scope(|scope| {
            let tasks = [(); 4].map(|()| scope.spawn(wait));
            let thread = scope.spawn(|| withy::unblock(wait));
            waiters.wait_for(5);
            task.cancel();
            assert_eq!(tasks.map(|task| task.join().unwrap()), [const { Ok(()) }; 4]);
            assert_eq!(thread.join().unwrap(), Ok(()));
        });
    });
}

#[test]
fn a_plain_thread_that_times_out_in_join_cancels_the_task() {
    on_each_runtime(|| {
        let task = spawn(until_cancelled);
        let outsider = thread::spawn(|| with_timeout(MS, || task.join().unwrap()));
        assert_eq!(withy::unblock(|| outsider.join().unwrap()), why::DEADLINE);
    });
}

#[test]
fn a_task_that_is_cancelled_before_it_starts_still_runs() {
    on_each_runtime(|| {
        let task = spawn_local(|| (is_cancelled(), until_cancelled()));
        task.cancel();
        assert_eq!(task.join().unwrap(), (true, why::TASK.to_owned()));
    });
}

#[test]
fn cancelling_a_finished_task_keeps_its_result() {
    on_each_runtime(|| {
        let task = spawn(|| 7);
        task.wait().unwrap();
        task.cancel();
        assert_eq!(task.join().unwrap(), 7);
    });
}

#[test]
fn waits_that_time_out_leave_nothing_behind() {
    in_virtual_time(|| {
        let task = spawn(until_cancelled);
        assert_heap_stays_flat(|| assert!(with_timeout(SECOND, || task.wait()).is_err()));
    });
}
