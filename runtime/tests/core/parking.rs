//! `park` and `waker`, within a worker and across threads.

use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use withy::task::{park, waker};
use withy::{CancelToken, JoinHandle, Runtime, spawn_local, with_timeout, yield_now};
use withy_harness::heap::heap_bytes;
use withy_harness::probes::*;
use withy_harness::system::{is_asleep, this_thread};
use withy_harness::{
    alone, assert_idle, everywhere, in_virtual_time, on, on_each_runtime, on_workers,
};

/// A task on this worker that has parked once, and its waker.
fn parked() -> (JoinHandle<Result<(), withy::Cancelled>>, Waker) {
    let (sender, wakers) = mpsc::channel();
    let task = spawn_local(move || {
        sender.send(waker()).unwrap();
        park()
    });
    yield_now();
    (task, wakers.try_recv().unwrap())
}

/// [`on_each_runtime`], but no turn is handed off: the park that ends such a turn returns early.
fn without_hand_off(f: fn()) {
    [1, 3].into_iter().for_each(|count| on(Runtime::new().workers(count), f));
}

/// Parks until the count is `turn`, then adds one and wakes the peer: for every other turn.
fn take_turns(count: &AtomicUsize, first: usize, peer: &Waker) {
    for turn in (first..100).step_by(2) {
        while count.load(SeqCst) != turn {
            park().unwrap();
        }
        count.store(turn + 1, SeqCst);
        peer.wake_by_ref();
    }
}

/// Takes turns with a peer that `start` runs. A lost wake stops both.
fn play_with(start: impl FnOnce(Box<dyn FnOnce() + Send>)) {
    let (count, (sender, wakers)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
    let (shared, own) = (count.clone(), waker());
    start(Box::new(move || {
        sender.send(waker()).unwrap();
        take_turns(&shared, 0, &own);
    }));
    take_turns(&count, 1, &wakers.recv().unwrap());
    assert_eq!(count.load(SeqCst), 100);
}

#[test]
fn park_waits_until_the_waker_is_woken() {
    without_hand_off(|| {
        let (task, waker) = parked();
        (0..3).for_each(|_| yield_now());
        assert!(!task.is_finished());
        waker.wake();
        assert_eq!(task.join().unwrap(), Ok(()));
    });
}

#[test]
fn earlier_wakes_are_kept_as_one_even_for_a_cancelled_caller() {
    everywhere(|| {
        (0..2).for_each(|_| waker().wake());
        yield_now();
        with_timeout(Duration::ZERO, || {
            assert_eq!(park(), Ok(()));
            assert!(park().unwrap_err().is_timeout());
        });
    });
}

#[test]
fn a_wake_that_comes_with_a_cancel_is_not_lost() {
    on_each_runtime(|| {
        let (task, waker) = parked();
        task.cancel();
        waker.wake();
        assert_eq!(task.join().unwrap(), Ok(()));

        let (task, waker) = parked();
        let cancelled = task.task().clone();
        thread::spawn(move || (waker.wake(), cancelled.cancel())).join().unwrap();
        assert_eq!(task.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_cancel_from_another_thread_is_no_wake() {
    without_hand_off(|| {
        let (task, _) = parked();
        let cancelled = task.task().clone();
        thread::spawn(move || cancelled.cancel());
        assert_eq!(task.join().unwrap().unwrap_err().to_string(), why::TASK);
    });
}

#[test]
fn a_token_or_a_timeout_ends_a_park() {
    everywhere(|| {
        let park_on = || std::iter::repeat_with(park).find_map(Result::err).unwrap().to_string();
        assert_eq!(with_timeout(2 * MS, park_on), why::DEADLINE);
        let token = CancelToken::new();
        let stop = token.clone();
        thread::spawn(move || stop.cancel());
        assert_eq!(token.run(park_on), why::TOKEN);
    });
}

#[test]
fn no_wake_is_lost_between_a_caller_and_a_plain_thread() {
    everywhere(|| play_with(|peer| drop(thread::spawn(peer))));
}

#[test]
fn no_wake_is_lost_between_workers() {
    on_workers(2, || play_with(|peer| drop(spawn_elsewhere(peer))));
}

#[test]
fn no_wake_is_lost_between_runtimes() {
    on_workers(1, || play_with(|peer| drop(thread::spawn(|| withy::run(peer)))));
}

#[test]
fn a_worker_that_a_thread_has_woken_goes_back_to_sleep() {
    without_hand_off(|| {
        let (task, waker) = parked();
        assert_eq!(woken_by_thread(move || waker.wake(), || task.join()).unwrap(), Ok(()));
        assert_idle();
    });
}

#[test]
fn the_waker_of_an_ended_task_wakes_no_later_one() {
    on_workers(1, || {
        let (ended, stale) = parked();
        stale.wake_by_ref();
        ended.join().unwrap().unwrap();
        for _ in 0..4 {
            let (later, waker) = parked();
            stale.wake_by_ref();
            yield_now();
            assert!(!later.is_finished());
            waker.wake();
            later.join().unwrap().unwrap();
        }
    });
}

#[test]
fn a_stack_that_many_tasks_have_used_still_tells_their_wakers_apart() {
    on_workers(1, || {
        let mut stale = Waker::noop().clone();
        for _ in 0..100 {
            let (task, waker) = parked();
            stale.wake_by_ref();
            yield_now();
            assert!(!task.is_finished());
            waker.wake_by_ref();
            task.join().unwrap().unwrap();
            stale = waker;
        }
    });
}

#[test]
fn wakers_work_however_many_tasks_the_process_has_had() {
    alone(|| {
        withy::run(|| {
            // A waker has room for 16 bits of its task's id.
            (0..1 << 16).for_each(|_| spawn_local(|| ()).join().unwrap());
            let (task, waker) = parked();
            waker.wake();
            yield_now();
            assert!(task.is_finished());
        });
    });
}

#[test]
fn a_waker_that_outlives_its_runtime_holds_no_mail() {
    alone(|| {
        let (stale, before) = (withy::run(waker), heap_bytes());
        (0..100).for_each(|_| stale.wake_by_ref());
        assert_eq!(heap_bytes(), before);
    });
}

#[test]
fn repeated_wakes_do_not_pile_up_for_a_stuck_worker_and_none_is_lost() {
    on_workers(1, || {
        let [(first, early), (second, repeated), (third, late)] = [(); 3].map(|()| parked());
        let flood = move || {
            let before = heap_bytes();
            early.wake();
            (0..10_000).for_each(|_| repeated.wake_by_ref());
            late.wake();
            heap_bytes() - before
        };
        let grown = thread::spawn(flood).join().unwrap();
        assert!(grown < 50_000, "{grown} bytes");
        assert_eq!([first, second, third].map(|task| task.join().unwrap()), [const { Ok(()) }; 3]);
    });
}

#[test]
fn repeated_wakes_do_not_pile_up_behind_those_of_many_other_tasks() {
    on_workers(1, || {
        let (tasks, wakers): (Vec<_>, Vec<_>) = (0..1100).map(|_| parked()).unzip();
        let flood = move || {
            wakers.iter().for_each(Waker::wake_by_ref);
            let before = heap_bytes();
            (0..20_000).for_each(|_| wakers[0].wake_by_ref());
            heap_bytes() - before
        };
        let grown = thread::spawn(flood).join().unwrap();
        assert!(grown < 100_000, "{grown} bytes");
        tasks.into_iter().for_each(|task| task.join().unwrap().unwrap());
    });
}

#[test]
fn a_plain_thread_that_waits_is_asleep() {
    let waits: [fn(); 3] = [
        || drop(until_cancelled()),
        || drop(socket_pair().0.read(&mut [0])),
        || while park().is_ok() {},
    ];
    for wait in waits {
        let (token, (sender, threads)) = (CancelToken::new(), mpsc::channel());
        thread::scope(|scope| {
            let _stop = on_drop(|| token.cancel());
            scope.spawn(|| (sender.send(this_thread()), token.run(wait)));
            let thread = threads.recv().unwrap();
            withy_harness::wait_until("it sleeps", || (0..20).all(|_| is_asleep(&thread)));
        });
    }
}

#[test]
fn a_stray_wake_does_not_cut_other_waits_short() {
    in_virtual_time(|| {
        let (began, own) = (withy::time::now(), waker());
        let pest = spawn_local(move || {
            (0..6).for_each(|_| (withy::sleep(SECOND).unwrap(), own.wake_by_ref()).1);
        });
        withy::sleep(3 * SECOND).unwrap();
        assert_eq!(withy::time::now() - began, 3 * SECOND);
        pest.join().unwrap();
        assert_eq!(withy::time::now() - began, 6 * SECOND);
    });
}

#[test]
fn a_thread_local_destructor_can_still_wait() {
    thread_local! {
        static LAST: std::cell::Cell<Option<Box<dyn std::any::Any>>> = const { std::cell::Cell::new(None) };
    }
    let (journal, token) = (Journal::default(), CancelToken::new());
    let (noted, awaited) = (journal.clone(), token.clone());
    let thread = thread::spawn(move || {
        let farewell = move || {
            noted.note(withy::sleep(MS).is_ok());
            noted.note(awaited.cancelled().is_ok());
        };
        LAST.set(Some(Box::new(on_drop(farewell))));
        withy::sleep(MS).unwrap();
    });
    withy_harness::wait_until("the destructor has slept", || !journal.events().is_empty());
    token.cancel();
    withy_harness::within_limit(|| thread.join().unwrap());
    assert_eq!(journal.events(), ["true", "true"]);
}
