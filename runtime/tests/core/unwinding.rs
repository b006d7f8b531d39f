//! Destructors that wait during a panic, and the tasks around them.

use std::cell::Cell;
use std::io::{Read, Write};
use std::thread;

use withy::{CancelToken, Generator, JoinHandle, is_cancelled, shield, sleep, spawn, spawn_local};
use withy::{with_timeout, yield_now};
use withy_harness::probes::*;
use withy_harness::{everywhere, in_virtual_time, on_each_runtime, on_workers, within_limit};

/// Calls `f` in a destructor, during a panic that it then catches.
fn while_unwinding<T>(f: impl FnOnce() -> T) -> T {
    let mut result = None;
    let fail = || {
        let _last = on_drop(|| result = Some(f()));
        unwind("on purpose");
    };
    assert_eq!(panic_of(fail), "on purpose");
    result.unwrap()
}

/// A task that stays suspended in mid-unwind until the token is cancelled, and then calls `after`.
fn suspended_in_unwind<T: 'static>(after: fn() -> T) -> (CancelToken, JoinHandle<T>) {
    let release = CancelToken::new();
    let released = release.clone();
    let task =
        spawn_local(move || while_unwinding(|| (shield(|| released.cancelled()), after()).1));
    yield_now();
    assert!(thread::panicking(), "std counts panics by thread");
    (release, task)
}

#[test]
fn an_unwinding_task_fails_its_waits_without_a_switch() {
    on_each_runtime(|| {
        let neighbour = spawn_local(thread::panicking);
        let (causes, ran) = while_unwinding(|| {
            yield_now();
            let read = socket_pair().0.read(&mut [0]).unwrap_err().to_string();
            let park = withy::task::park().unwrap_err().to_string();
            let check = withy::checkpoint().unwrap_err().to_string();
            ([until_cancelled(), read, park, check], neighbour.is_finished())
        });
        assert_eq!((causes, ran), ([why::UNWINDING; 4].map(String::from), false));
        assert!(!neighbour.join().unwrap() && !is_cancelled());
    });
}

#[test]
fn a_wait_fails_in_mid_unwind_though_the_one_before_the_panic_went_well() {
    on_each_runtime(|| {
        sleep(MS).unwrap();
        let neighbour = spawn_local(thread::panicking);
        assert_eq!(while_unwinding(|| sleep(MS)).unwrap_err().to_string(), why::UNWINDING);
        assert!(!neighbour.join().unwrap());
    });
}

#[test]
fn a_destructor_does_the_io_that_need_not_wait() {
    on_each_runtime(|| {
        let (near, far) = socket_pair();
        while_unwinding(|| (&near).write_all(b"bye")).unwrap();
        let mut farewell = [0; 3];
        (&far).read_exact(&mut farewell).unwrap();
        assert_eq!(&farewell, b"bye");
    });
}

#[test]
fn a_spent_budget_does_not_switch_in_mid_unwind() {
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "no neighbour sees the panic, so it does switch"
    );
    on_workers(1, || {
        let done = CancelToken::new();
        done.cancel();
        let calls = || (0..300).for_each(|_| drop(done.cancelled()));
        assert_eq!(while_unwinding(|| switches_in(calls)), 0);
    });
}

#[test]
fn only_a_shield_that_is_entered_during_the_unwind_lets_a_destructor_wait() {
    on_each_runtime(|| {
        assert_eq!(shield(|| while_unwinding(until_cancelled)), why::UNWINDING);
        let (slept, limited, after) = while_unwinding(|| {
            let limited = shield(|| with_timeout(MS, until_cancelled));
            (shield(|| sleep(MS)), limited, until_cancelled())
        });
        assert_eq!((slept, &*limited, &*after), (Ok(()), why::DEADLINE, why::UNWINDING));
        assert_eq!(sleep(MS), Ok(()));
    });
}

#[test]
fn the_neighbours_of_a_suspended_unwind_go_on_as_ever() {
    on_each_runtime(|| {
        let (release, task) = suspended_in_unwind(until_cancelled);
        assert!(!is_cancelled());
        assert_eq!(sleep(MS), Ok(()));
        assert_eq!(spawn_local(|| sleep(MS)).join().unwrap(), Ok(()));
        let later = spawn_local(|| ());
        yield_now();
        assert!(later.is_finished());
        release.cancel();
        assert_eq!(task.join().unwrap(), why::UNWINDING);
        assert!(!thread::panicking());
    });
}

#[test]
fn a_neighbours_own_panic_is_caught_while_another_unwind_is_suspended() {
    on_each_runtime(|| {
        let (release, task) = suspended_in_unwind(until_cancelled);
        assert_eq!(panic_in(spawn_local(|| unwind("second")).join()), "second");
        assert_eq!(sleep(MS), Ok(()));
        release.cancel();
        assert_eq!(task.join().unwrap(), why::UNWINDING);
        assert_eq!(while_unwinding(until_cancelled), why::UNWINDING);
    });
}

#[test]
fn two_suspended_unwinds_end_in_either_order() {
    on_workers(1, || {
        for first in [0, 1] {
            let mut both = vec![suspended_in_unwind(|| ()), suspended_in_unwind(|| ())];
            both.swap(0, first);
            for (release, task) in both {
                release.cancel();
                task.join().unwrap();
                assert_eq!(sleep(MS), Ok(()));
            }
            assert!(!thread::panicking());
        }
    });
}

#[test]
fn a_task_that_has_caught_its_panic_waits_again_while_another_still_unwinds() {
    on_workers(1, || {
        let release = CancelToken::new();
        let released = release.clone();
        let first = spawn_local(move || {
            let fail = || {
                let _last = on_drop(|| drop(shield(|| released.cancelled())));
                unwind("first");
            };
            panic_of(|| withy::scope(|_| fail()));
            sleep(MS)
        });
        yield_now();
        let (release_second, second) = suspended_in_unwind(|| ());
        release.cancel();
        assert_eq!(first.join().unwrap(), Ok(()));
        release_second.cancel();
        second.join().unwrap();
    });
}

#[test]
fn the_waits_that_cannot_fail_still_wait_in_a_destructor() {
    on_each_runtime(|| {
        let task = spawn(until_cancelled);
        let results = while_unwinding(|| {
            let mut scoped = String::new();
            withy::scope(|scope| drop(scope.spawn(|| scoped = until_cancelled())));
            (task.join().unwrap(), scoped, withy::unblock(|| 7))
        });
        assert_eq!(results, (why::UNWINDING.to_owned(), why::UNWINDING.to_owned(), 7));
    });
}

#[test]
fn a_scope_catches_the_panic_of_its_body_before_it_waits() {
    in_virtual_time(|| {
        let mut saw_a_panic = None;
        panic_of(|| {
            withy::scope(|scope| {
                scope.spawn(|| saw_a_panic = Some((shield(|| sleep(HOUR)), thread::panicking())));
                unwind("in the body");
            })
        });
        assert_eq!(saw_a_panic, Some((Ok(()), false)));
    });
}

#[test]
fn a_plain_thread_waits_in_a_destructor_as_ever() {
    assert_eq!(within_limit(|| while_unwinding(|| sleep(MS))), Ok(()));
}

/// Panics, calls `clean_up` in a shield on the way out, and catches the panic.
fn unwind_through(clean_up: impl FnOnce()) {
    while_unwinding(|| shield(clean_up));
}

#[test]
fn a_task_that_has_caught_its_panic_does_not_starve_one_that_still_unwinds() {
    on_workers(1, || {
        let (both_unwind, first_is_done) = (CancelToken::new(), CancelToken::new());
        let second_is_done = Cell::new(false);
        withy::scope(|scope| {
            scope.spawn_local(|| {
                unwind_through(|| both_unwind.cancelled().unwrap());
                first_is_done.cancel();
                for _ in 0..10 {
                    withy::yield_now();
                }
                assert!(second_is_done.get());
                withy::sleep(MS).unwrap();
            });
            scope.spawn_local(|| {
                unwind_through(|| {
                    both_unwind.cancel();
                    first_is_done.cancelled().unwrap();
                });
                second_is_done.set(true);
            });
        });
    });
}

#[test]
fn a_task_that_has_caught_its_panic_with_std_is_not_cancelled_by_anothers_unwinding() {
    on_workers(1, || {
        for first_to_end in [0, 1] {
            let tasks = [(); 2].map(|()| {
                let release = CancelToken::new();
                let released = release.clone();
                let task = waiting(move || {
                    unwind_through(|| released.cancelled().unwrap());
                    let lock = withy::sync::Mutex::new(());
                    drop(lock.lock());
                    (is_cancelled(), withy::checkpoint(), sleep(MS), lock.is_poisoned())
                });
                (release, task)
            });
            let mut tasks = Vec::from(tasks);
            tasks.swap(0, first_to_end);
            let ends =
                tasks.into_iter().map(|(release, task)| (release.cancel(), task.join().unwrap()).1);
            assert_eq!(ends.collect::<Vec<_>>(), [const { (false, Ok(()), Ok(()), false) }; 2]);
        }
    });
}

#[test]
fn a_task_that_has_caught_its_panic_is_not_cancelled_by_an_unwinding_that_begins_later() {
    on_workers(1, || {
        unwind_through(|| sleep(MS).unwrap());
        let (release, task) = suspended_in_unwind(|| ());
        assert_eq!((is_cancelled(), sleep(MS)), (false, Ok(())));
        release.cancel();
        task.join().unwrap();
    });
}

#[test]
fn what_a_generator_emits_as_it_unwinds_reaches_a_consumer_that_sees_no_panic() {
    everywhere(|| {
        let mut items = Generator::new(|out| {
            while_unwinding(|| out.emit(1).and(out.emit(2)))?;
            out.emit(3)?;
            let _last = on_drop(|| out.emit(4).unwrap());
            unwind("in the body");
            Ok(())
        });
        for expected in 1..=4 {
            assert_eq!(
                (items.next(), thread::panicking(), sleep(MS)),
                (Some(expected), false, Ok(()))
            );
        }
        assert_eq!(panic_of(|| items.next()), "in the body");
        assert_eq!(items.next(), None);
    });
}

#[test]
fn a_generator_gives_one_item_at_a_time_to_a_consumer_that_unwinds() {
    everywhere(|| {
        let endless = Generator::new(|out| (0..).try_for_each(|n| out.emit(n)));
        assert_eq!(while_unwinding(|| Vec::from_iter(endless.take(2))), [0, 1]);
    });
}
