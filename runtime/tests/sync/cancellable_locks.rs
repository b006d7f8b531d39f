//! The waits of `Mutex`, `RwLock` and `Condvar` that can be cancelled.

use std::rc::Rc;
use std::time::Duration;

use withy::sync::{Condvar, Mutex, RwLock};
use withy::{with_timeout, yield_now};
use withy_harness::probes::unwind;
use withy_harness::{everywhere, on_workers, within_limit};

use crate::{cancelled, from_all_sides, start};

#[test]
fn a_free_lock_is_taken_despite_a_cancel_and_a_held_one_is_not() {
    everywhere(|| {
        let (mutex, lock) = (Mutex::new(()), RwLock::new(()));
        cancelled(|| {
            let _held = mutex.lock_cancellable().unwrap().unwrap();
            assert!(mutex.lock_cancellable().is_err());
            let reading = lock.read_cancellable().unwrap().unwrap();
            assert!(lock.write_cancellable().is_err() && lock.read_cancellable().is_ok());
            drop(reading);
            let _writing = lock.write_cancellable().unwrap().unwrap();
            assert!(lock.read_cancellable().is_err());
        });
        assert!(mutex.try_lock().is_ok() && lock.try_write().is_ok());
    });
}

#[test]
fn a_waiter_that_is_cancelled_leaves_the_others_in_their_order() {
    on_workers(1, || {
        let mutex = Rc::new(Mutex::new(Vec::new()));
        let held = mutex.lock();
        let waiters = [0, 1, 2, 3, 4].map(|n| {
            let mutex = mutex.clone();
            start(move || match n {
                2 => Ok(mutex.lock()).map(|order| order.unwrap().push(n)),
                _ => mutex.lock_cancellable().map(|order| order.unwrap().push(n)),
            })
        });
        [0, 2, 3].into_iter().for_each(|n| waiters[n].cancel());
        yield_now();
        drop(held);
        assert_eq!(waiters.map(|it| it.join().unwrap().is_ok()), [false, true, true, false, true]);
        assert_eq!(*mutex.lock().unwrap(), [1, 2, 4]);
    });
}

#[test]
fn a_writer_that_gives_up_lets_in_the_readers_behind_it() {
    on_workers(1, || {
        let lock = Rc::new(RwLock::new(()));
        let (for_writer, for_reader) = (lock.clone(), lock.clone());
        let _reading = lock.read();
        let writer = start(move || for_writer.write_cancellable().is_ok());
        let reader = start(move || for_reader.read().is_ok());
        assert!(!reader.is_finished());
        writer.cancel();
        assert!(reader.join().unwrap() && !writer.join().unwrap());
        assert!(lock.try_read().is_ok());
    });
}

#[test]
fn a_cancelled_wait_on_a_condvar_leaves_the_mutex_free() {
    everywhere(|| {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        let wait = || condvar.wait_while_cancellable(mutex.lock().unwrap(), |()| true).map(drop);
        assert!(with_timeout(Duration::from_millis(1), wait).unwrap_err().is_timeout());
        assert!(mutex.try_lock().is_ok());
    });
}

#[test]
fn a_notification_passes_on_if_its_waiter_is_cancelled_before_it_has_the_mutex() {
    on_workers(1, || {
        let shared = Rc::new((Mutex::new(false), Condvar::new()));
        let [first, second] = [shared.clone(), shared.clone()].map(|shared| {
            start(move || {
                shared.1.wait_while_cancellable(shared.0.lock().unwrap(), |set| !*set).is_ok()
            })
        });
        let mut flag = shared.0.lock().unwrap();
        *flag = true;
        shared.1.notify_one();
        first.cancel();
        assert!(!first.join().unwrap());
        drop(flag);
        assert!(second.join().unwrap());
    });
}

#[test]
fn a_cancellable_wait_tells_of_poison() {
    on_workers(1, || {
        let shared = Rc::new((Mutex::new(()), Condvar::new()));
        let (guard, other) = (shared.0.lock().unwrap(), shared.clone());
        let poisoner = start(move || {
            let _held = other.0.lock();
            other.1.notify_one();
            unwind("under the lock");
        });
        assert!(shared.1.wait_while_cancellable(guard, |()| true).unwrap().is_err());
        assert!(shared.0.lock_cancellable().unwrap().is_err() && poisoner.join().is_err());
    });
}

#[test]
fn a_lock_stays_exclusive_while_waiters_time_out_on_all_sides() {
    within_limit(|| {
        let lock = RwLock::new((0, 0));
        from_all_sides(|me| {
            for round in 0..200 {
                with_timeout(Duration::from_micros(round % 20), || {
                    if (me + round as usize).is_multiple_of(2) {
                        let Ok(Ok(mut pair)) = lock.write_cancellable() else { return };
                        pair.0 += 1;
                        yield_now();
                        pair.1 += 1;
                    } else if let Ok(Ok(pair)) = lock.read_cancellable() {
                        yield_now();
                        assert_eq!(pair.0, pair.1);
                    }
                });
            }
        });
        assert!(lock.try_write().is_ok());
    });
}
