//! Sleeping, and the timers behind it.

use std::thread;
use std::time::{Duration, Instant};

use withy::time::{now, sleep_until};
use withy::{Runtime, scope, sleep, spawn, task, with_timeout, yield_now};
use withy_harness::heap::assert_heap_stays_flat;
use withy_harness::probes::*;
use withy_harness::{everywhere, in_virtual_time, on, on_workers, seeds, wait_until};

#[test]
fn a_sleep_or_a_timeout_after_a_computation_lasts_its_whole_time() {
    everywhere(|| {
        let waits: [fn(); 2] =
            [|| sleep(5 * MS).unwrap(), || drop(with_timeout(5 * MS, until_cancelled))];
        for wait in waits {
            thread::sleep(6 * MS);
            let began = Instant::now();
            wait();
            assert!(began.elapsed() >= 5 * MS);
        }
    });
}

#[test]
fn times_too_long_for_the_clock_or_the_poller_wait_until_cancelled() {
    everywhere(|| {
        for long in [Duration::MAX, Duration::from_secs(1 << 62), Duration::from_secs(1 << 40)] {
            let token = withy::CancelToken::new();
            let long_sleep = || token.run(|| with_timeout(long, || sleep(long)));
            let slept = woken_by_thread(|| token.cancel(), long_sleep);
            assert_eq!(slept.unwrap_err().to_string(), why::TOKEN);
        }
    });
}

#[test]
fn a_sleep_that_is_over_already_yields_once() {
    on_workers(1, || {
        assert_eq!(switches_in(|| sleep(Duration::ZERO).unwrap()), 1);
        assert_eq!(switches_in(|| sleep_until(now() - MS).unwrap()), 1);
    });
}

#[test]
fn a_late_worker_still_tells_which_of_a_sleep_and_its_timeout_came_first() {
    on(Runtime::new().stall_warning(None), || {
        // A round shows nothing unless both tasks began to wait before their deadlines.
        wait_until("both wait in time", || {
            let began = now() + 10 * MS;
            let race = |nap: u32, limit: u32| {
                spawn(move || {
                    withy::with_deadline(began + limit * MS, || sleep_until(began + nap * MS))
                })
            };
            let (in_time, too_long) = (race(1, 2), race(2, 1));
            yield_now();
            let both_waited = now() < began;
            thread::sleep(13 * MS);
            let results = [in_time, too_long].map(|task| task.join().unwrap().is_ok());
            assert!(!both_waited || results == [true, false], "{results:?}");
            both_waited
        });
    });
}

#[test]
fn a_worker_that_has_slept_towards_a_late_deadline_keeps_an_earlier_one() {
    on_workers(1, || {
        spawn(|| sleep(HOUR));
        yield_now();
        let polls = metrics().polls;
        while metrics().polls == polls {
            withy::unblock(|| thread::sleep(MS));
        }
        sleep(5 * MS).unwrap();
    });
}

#[test]
fn timers_fire_by_deadline_and_equal_ones_in_the_order_of_their_setting() {
    for seed in seeds(10) {
        in_virtual_time(move || {
            let (mut random, journal) = (fastrand::Rng::with_seed(seed), Journal::default());
            let mut naps: Vec<_> = (0..30).map(|number| (random.u32(1..8), number)).collect();
            scope(|scope| {
                for &(seconds, number) in &naps {
                    let note = journal.noting(number);
                    scope.spawn(move || sleep(seconds * SECOND).map(|()| note()));
                }
            });
            naps.sort_unstable();
            let expected: Vec<_> = naps.iter().map(|(_, number)| number.to_string()).collect();
            assert_eq!(journal.events(), expected);
        });
    }
}

#[test]
fn the_timer_of_an_earlier_wait_neither_delays_nor_disturbs_the_next() {
    in_virtual_time(|| {
        for (unused, next) in [(HOUR, SECOND), (SECOND, HOUR), (SECOND, SECOND)] {
            with_timeout(unused, || spawn(|| ()).join()).unwrap();
            let began = now();
            assert_eq!(switches_in(|| sleep(next).unwrap()), 1);
            assert_eq!((now() - began, metrics().timers), (next, 0));
        }
        with_timeout(SECOND, || spawn(|| ()).join()).unwrap();
        // On virtual threads a spawn may wait for a block, which is a switch too.
        let sleeper = spawn(|| sleep(HOUR));
        assert_eq!(switches_in(|| sleeper.join().unwrap().unwrap()), 3);
    });
}

#[test]
fn timeouts_that_never_expire_take_one_entry_and_no_memory() {
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "the worker frees what the task counts as its own"
    );
    on_workers(1, || {
        let mut limit = 2 * HOUR;
        assert_heap_stays_flat(|| {
            limit -= SECOND;
            for limit in [limit, 3 * HOUR] {
                let waker = task::waker();
                spawn(|| waker.wake());
                with_timeout(limit, task::park).unwrap();
            }
            assert_eq!(metrics().timers, 1);
        });
    });
}

#[test]
fn a_task_takes_its_timer_with_it() {
    on_workers(1, || {
        let sleeper = spawn(|| sleep(HOUR));
        yield_now();
        assert_eq!(metrics().timers, 1);
        sleeper.cancel();
        sleeper.join().unwrap().unwrap_err();
        assert_eq!(metrics().timers, 0);
    });
}
