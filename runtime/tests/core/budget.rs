//! Nobody starves: the budget, checkpoints, and a busy worker's looks at sockets and timers.

use std::cell::Cell;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use withy::io::{Wait, wait};
use withy::{CancelToken, Cancelled, Handle, JoinHandle, Runtime};
use withy::{checkpoint, sleep, spawn_local, task, with_timeout, yield_now};
use withy_harness::probes::*;
use withy_harness::{
    alone, capture_logs, everywhere, in_virtual_time, on, on_each_runtime, on_workers, within_limit,
};

/// The calls that a task may make in a row without waiting.
const BUDGET: usize = 128;

/// How many calls of `call` end before a task that is ready gets its turn.
fn calls_in_a_turn(mut call: impl FnMut()) -> usize {
    yield_now();
    let neighbour = spawn_local(|| ());
    (0..10 * BUDGET).take_while(|_| (call(), !neighbour.is_finished()).1).count()
}

/// A task that waits for a byte, and the way to send that.
fn reader() -> (JoinHandle<bool>, impl FnOnce()) {
    let (near, far) = socket_pair();
    let reader = spawn_local(move || (&near).read_exact(&mut [0]).is_ok());
    yield_now();
    (reader, move || far.get_ref().write_all(b"!").unwrap())
}

#[test]
fn every_call_that_need_not_wait_spends_budget() {
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "a hook counts the calls of std's socket a second time"
    );
    on_each_runtime(|| {
        let (near, far) = socket_pair();
        (&far).write_all(&[0; 2000]).unwrap();
        assert_eq!(calls_in_a_turn(|| (&near).read_exact(&mut [0]).unwrap()), BUDGET);
        assert_eq!(calls_in_a_turn(|| near.send_with(|_| Ok(())).unwrap()), BUDGET);
        let readable = Wait::Recv(withy_harness::portable::AsFd::as_fd(&near));
        assert_eq!(calls_in_a_turn(|| wait(readable).unwrap()), BUDGET);
        assert_eq!(calls_in_a_turn(|| (task::waker().wake(), task::park().unwrap()).1), BUDGET);

        let (token, done) = (CancelToken::new(), spawn_local(|| ()));
        token.cancel();
        assert_eq!(calls_in_a_turn(|| token.cancelled().unwrap()), BUDGET);
        assert_eq!(calls_in_a_turn(|| done.wait().unwrap()), BUDGET);
    });
}

#[test]
fn a_wait_renews_the_budget() {
    on_workers(1, || {
        let (near, _far) = socket_pair();
        let calls = || (0..BUDGET).for_each(|_| near.recv_with(|_| Ok(())).unwrap());
        for wait in [yield_now, || sleep(MS).unwrap(), || spawn_local(|| ()).join().unwrap()] {
            wait();
            assert_eq!(switches_in(calls), 0);
        }
    });
}

#[test]
fn a_new_task_has_a_whole_budget_whatever_the_last_one_spent() {
    on_workers(1, || {
        for _ in 0..3 {
            let (near, _far) = socket_pair();
            let calls = move || (0..BUDGET).for_each(|_| near.recv_with(|_| Ok(())).unwrap());
            assert_eq!(spawn_local(|| switches_in(calls)).join().unwrap(), 0);
        }
    });
}

#[test]
fn a_cancelled_caller_goes_on_only_until_its_budget_is_spent() {
    everywhere(|| {
        let (near, _far) = socket_pair();
        with_timeout(Duration::ZERO, || {
            for _ in 0..2 {
                let mut calls =
                    (0..).map(|count| near.recv_with(|_| Ok(())).map_err(|e| (count, e)));
                let (count, error) = calls.find_map(Result::err).unwrap();
                assert_eq!(count, BUDGET);
                assert!(Cancelled::from_io(&error).unwrap().is_timeout());
            }
        });
    });
}

#[test]
fn a_wake_outlasts_a_park_that_fails_for_want_of_budget() {
    everywhere(|| {
        with_timeout(Duration::ZERO, || {
            let parks = (0..).take_while(|_| (task::waker().wake(), task::park().is_ok()).1);
            assert_eq!(parks.count(), BUDGET);
            assert_eq!(task::park(), Ok(()));
        });
    });
}

#[test]
fn a_client_whose_socket_is_always_full_starves_neither_sockets_nor_timers() {
    on_each_runtime(|| {
        let (busy, feeder) = socket_pair();
        let (reader, send) = reader();
        let sleeper = spawn_local(|| sleep(MS).map(|()| send()));
        while !reader.is_finished() {
            feeder.get_ref().write_all(b"!").unwrap();
            (&busy).read_exact(&mut [0]).unwrap();
        }
        assert_eq!((reader.join().unwrap(), sleeper.join().unwrap()), (true, Ok(())));
    });
}

#[test]
fn a_task_that_loops_on_yield_now_starves_no_new_task_socket_or_timer() {
    on_each_runtime(|| {
        let ((reader, send), handle) = (reader(), Handle::current().unwrap());
        let outsider = thread::spawn(move || handle.spawn(|| sleep(MS).map(|()| send())).unwrap());
        while !reader.is_finished() {
            yield_now();
        }
        assert!(reader.join().unwrap());
        assert_eq!(outsider.join().unwrap().join().unwrap(), Ok(()));
    });
}

#[test]
fn tiny_rounds_share_a_poll_and_a_ready_socket_waits_for_few_of_them() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "the worker polls while its tasks run"
    );
    on(Runtime::new().stall_warning(None), || {
        let (reader, send) = reader();
        let before = metrics().polls;
        (0..2000).for_each(|_| yield_now());
        assert!(metrics().polls - before < 1000);
        send();
        let rounds = (0..).take_while(|_| (yield_now(), !reader.is_finished()).1).count();
        assert!(rounds <= 130, "{rounds} rounds");
    });
}

#[test]
fn a_busy_worker_does_not_poll_when_nobody_waits_for_a_socket() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "the worker polls while its tasks run"
    );
    on_workers(1, || {
        let before = metrics().polls;
        (0..500).for_each(|_| yield_now());
        assert_eq!(metrics().polls, before);
    });
}

#[test]
fn slow_rounds_each_get_a_poll_even_after_many_tiny_ones() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "the worker polls while its tasks run"
    );
    on(Runtime::new().stall_warning(Some(4 * MS)), || {
        let _reader = reader();
        (0..1000).for_each(|_| yield_now());
        let polls_in_slow_round = || {
            let before = metrics().polls;
            hold_thread(MS);
            yield_now();
            metrics().polls - before
        };
        (0..2).for_each(|_| while polls_in_slow_round() == 0 {});
        assert_eq!([(); 5].map(|()| polls_in_slow_round()), [1; 5]);
    });
}

#[test]
fn one_long_round_after_many_tiny_ones_gets_a_poll() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "the worker polls while its tasks run"
    );
    alone(|| {
        capture_logs(log::LevelFilter::Warn);
        on(Runtime::new().stall_warning(Some(MS)), || {
            let (reader, send) = reader();
            // The warnings show that the clock which the worker goes by has moved.
            let hold = || (send(), block_until(|| logs_with("\"hog\"").len() >= 2));
            (0..1000).for_each(|_| yield_now());
            let polls = metrics().polls;
            while metrics().polls == polls {
                yield_now();
            }
            named("hog").spawn_local(hold).unwrap().join().unwrap();
            yield_now();
            assert!(reader.is_finished());
        });
    });
}

#[test]
fn a_spent_budget_makes_the_worker_poll_at_once() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "the worker polls while its tasks run"
    );
    on_workers(1, || {
        let (near, _far) = socket_pair();
        let _reader = reader();
        for _ in 0..3 {
            (0..300).for_each(|_| yield_now());
            let before = metrics().polls;
            (0..=BUDGET).for_each(|_| near.recv_with(|_| Ok(())).unwrap());
            assert_eq!(metrics().polls, before + 1);
        }
    });
}

#[test]
fn checkpoint_yields_only_when_that_is_due() {
    on_workers(1, || {
        for _ in 0..2 {
            // The slice begins at the second checkpoint of a turn.
            assert_eq!(switches_in(|| (0..2).for_each(|_| checkpoint().unwrap())), 0);
            hold_thread(2 * MS);
            assert_eq!(switches_in(|| checkpoint().unwrap()), 1);
        }
        assert!((1..=BUDGET).contains(&calls_in_a_turn(|| checkpoint().unwrap())));
        assert!(switches_in(|| (0..1000).for_each(|_| checkpoint().unwrap())) < 250);
    });
}

#[test]
fn a_timeout_ends_a_loop_of_checkpoints() {
    everywhere(|| {
        let counted = with_timeout(2 * MS, || (0_u64..).try_for_each(|_| checkpoint()));
        assert_eq!(counted.unwrap_err().to_string(), why::DEADLINE);
    });
}

#[test]
fn a_loop_of_joins_that_need_not_wait_spends_budget() {
    on_workers(1, || {
        let mut done: Vec<_> = (0..=10 * BUDGET).map(|_| spawn_local(|| ())).collect();
        yield_now();
        assert!(calls_in_a_turn(|| done.pop().unwrap().join().unwrap()) <= BUDGET);
        withy::scope(|scope| {
            let mut done: Vec<_> = (0..=10 * BUDGET).map(|_| scope.spawn(|| ())).collect();
            yield_now();
            assert!(calls_in_a_turn(|| done.pop().unwrap().join().unwrap()) <= BUDGET);
        });
    });
}

#[test]
fn a_loop_of_empty_scopes_quick_jobs_or_ready_futures_spends_budget() {
    on_each_runtime(|| {
        assert!(calls_in_a_turn(|| withy::scope(|_| ())) <= BUDGET);
        assert!(calls_in_a_turn(|| withy::unblock(|| ())) <= BUDGET);
        assert!(calls_in_a_turn(|| withy::block_on(async {}).unwrap()) <= BUDGET);
        assert!(calls_in_a_turn(|| sleep(Duration::ZERO).unwrap()) <= BUDGET);
    });
}

/// How many slow turns a task gets before `wait` ends, on a worker that has been switching quickly.
///
/// The first of those turns makes the socket ready, and outlasts a millisecond's sleep.
fn slow_turns_during(runtime: Runtime, wait: fn(&dyn Fn())) -> usize {
    on(runtime, move || {
        let ((near, far), turns, done) = (socket_pair(), Cell::new(0), Cell::new(false));
        (0..10_000).for_each(|_| yield_now());
        sleep(MS).unwrap();
        withy::scope(|scope| {
            scope.spawn_local(|| {
                far.get_ref().write_all(b"!").unwrap();
                while !done.get() {
                    turns.set(turns.get() + 1);
                    hold_thread(10 * MS);
                    yield_now();
                }
            });
            wait(&|| (&near).read_exact(&mut [0]).unwrap());
            done.set(true);
        });
        turns.get()
    })
}

#[test]
fn timers_and_sockets_are_prompt_once_tasks_turn_slow_with_or_without_the_stall_warning() {
    for runtime in [Runtime::new(), Runtime::new().stall_warning(None)] {
        let timer = slow_turns_during(runtime.clone(), |_| sleep(MS).unwrap());
        let socket = slow_turns_during(runtime.clone(), |read| read());
        assert!(timer.max(socket) <= 32, "{timer} and {socket} turns late in {runtime:?}");
    }
}

#[test]
fn a_task_that_ignores_a_cancel_is_slowed_down_after_a_thousand_failed_waits() {
    let waits: [fn() -> bool; 3] = [
        || sleep(HOUR).is_err(),
        || checkpoint().is_err(),
        || socket_pair().0.read(&mut [0]).is_err(),
    ];
    for fails in waits {
        // Virtual time passes only while the task sleeps.
        in_virtual_time(move || {
            with_timeout(Duration::ZERO, || {
                let began = withy::time::now();
                assert!((0..999).all(|_| fails()));
                assert_eq!(withy::time::now(), began);
                assert!((0..100).all(|_| fails()));
                assert!(withy::time::now() - began >= 10 * MS);
            });
        });
    }
}

#[test]
fn a_plain_thread_that_ignores_a_cancel_is_slowed_down_too() {
    within_limit(|| {
        let (failures, stop) = (Arc::new(AtomicUsize::new(0)), Flag::default());
        let (counted, stopped) = (failures.clone(), stop.clone());
        let stopping = on_drop(|| stop.raise());
        let join = start_waiting(move || {
            with_timeout(Duration::ZERO, || {
                while !stopped.is_raised() && sleep(HOUR).is_err() {
                    counted.fetch_add(1, SeqCst);
                }
            });
        });
        block_until(|| failures.load(SeqCst) > 1000);
        drop(stopping);
        join();
    });
}
