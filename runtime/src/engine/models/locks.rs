//! Models of handing over a lock, a notification and a permit.

use std::sync::Arc;

use super::{Data, check, spawn_cancellable, spawn_with};
use crate::sync::{Condvar, Mutex, Once, RwLock, RwLockWriteGuard, Semaphore};

fn add_one(data: &Data) {
    data.set(data.get() + 1);
}

#[test]
fn a_mutex_reaches_each_of_three_threads_in_turn() {
    check(3, || {
        let mutex = Arc::new(Mutex::<Data>::default());
        let others = [(); 2].map(|()| spawn_with(&mutex, |mutex| add_one(&mutex.lock().unwrap())));
        add_one(&mutex.lock().unwrap());
        others.into_iter().for_each(|other| other.join().unwrap());
        assert_eq!(mutex.try_lock().unwrap().get(), 3);
    });
}

#[test]
fn a_writer_comes_before_or_after_each_reader() {
    check(2, || {
        let lock = Arc::new(RwLock::<Data>::default());
        let readers = [(); 2].map(|()| spawn_with(&lock, |lock| lock.read().unwrap().get()));
        add_one(&lock.write().unwrap());
        readers.into_iter().for_each(|reader| assert!(reader.join().unwrap() <= 1));
        assert_eq!(lock.try_write().unwrap().get(), 1);
    });
}

#[test]
fn a_downgrade_admits_a_reader_and_keeps_a_writer_waiting() {
    check(2, || {
        let lock = Arc::new(RwLock::<Data>::default());
        let guard = lock.write().unwrap();
        let reader = spawn_with(&lock, |lock| lock.read().unwrap().get());
        let writer = spawn_with(&lock, |lock| add_one(&lock.write().unwrap()));
        add_one(&guard);
        assert_eq!(RwLockWriteGuard::downgrade(guard).get(), 1);
        assert!(reader.join().unwrap() >= 1);
        writer.join().unwrap();
        assert_eq!(lock.try_write().unwrap().get(), 2);
    });
}

#[test]
fn no_notification_falls_between_unlocking_and_waiting() {
    for (waiters, notify) in [(1, Condvar::notify_one as fn(&Condvar)), (2, Condvar::notify_all)] {
        check(3, move || {
            let shared = Arc::new((Mutex::new(false), Condvar::new()));
            let wait = |(flag, changed): &(Mutex<bool>, Condvar)| {
                *changed.wait_while(flag.lock().unwrap(), |set| !*set).unwrap()
            };
            let waiters: Vec<_> = (0..waiters).map(|_| spawn_with(&shared, wait)).collect();
            *shared.0.lock().unwrap() = true;
            notify(&shared.1);
            waiters.into_iter().for_each(|waiter| assert!(waiter.join().unwrap()));
        });
    }
}

#[test]
fn a_permit_that_races_with_a_cancel_reaches_the_next_waiter() {
    check(3, || {
        let semaphore = Arc::new(Semaphore::new(1));
        let permit = semaphore.try_acquire();
        let share = Arc::clone(&semaphore);
        let (token, first) = spawn_cancellable(move || drop(share.acquire()));
        let next = spawn_with(&semaphore, |semaphore| semaphore.acquire().is_ok());
        token.cancel();
        drop(permit);
        first.join().unwrap();
        assert!(next.join().unwrap());
        assert_eq!(format!("{semaphore:?}"), "Semaphore { free: 1, waiting: 0 }");
    });
}

#[test]
fn a_mutex_that_races_with_a_cancel_reaches_the_next_waiter() {
    check(2, || {
        let mutex = Arc::new(Mutex::<Data>::default());
        let guard = mutex.lock().unwrap();
        let share = Arc::clone(&mutex);
        let (token, first) = spawn_cancellable(move || {
            share.lock_cancellable().map(|it| add_one(&it.unwrap())).is_ok()
        });
        let next = spawn_with(&mutex, |mutex| add_one(&mutex.lock().unwrap()));
        add_one(&guard);
        token.cancel();
        drop(guard);
        next.join().unwrap();
        let expected = 2 + u8::from(first.join().unwrap());
        assert_eq!(mutex.try_lock().unwrap().get(), expected);
    });
}

#[test]
fn a_writer_that_is_cancelled_lets_in_the_reader_behind_it() {
    for unlock_first in [false, true] {
        check(2, move || {
            let lock = Arc::new(RwLock::<Data>::default());
            let mut guard = lock.read().ok();
            let share = Arc::clone(&lock);
            let (token, writer) = spawn_cancellable(move || {
                share.write_cancellable().map(|it| add_one(&it.unwrap())).is_ok()
            });
            let reader = spawn_with(&lock, |lock| lock.read().unwrap().get());
            token.cancel();
            drop(guard.take_if(|_| unlock_first));
            assert!(reader.join().unwrap() <= 1);
            let written = u8::from(writer.join().unwrap());
            drop(guard);
            assert_eq!(lock.try_write().unwrap().get(), written);
        });
    }
}

#[test]
fn a_notification_that_races_with_a_cancel_reaches_one_of_two_waiters() {
    check(2, || {
        let shared = Arc::new((Mutex::new(false), Condvar::new()));
        let share = Arc::clone(&shared);
        let (token, first) = spawn_cancellable(move || {
            // A waiter that gets the notification passes it on, so that the model can end.
            if share.1.wait_while_cancellable(share.0.lock().unwrap(), |set| !*set).is_ok() {
                share.1.notify_one();
            }
        });
        let second = spawn_with(&shared, |(flag, changed)| {
            *changed.wait_while(flag.lock().unwrap(), |set| !*set).unwrap()
        });
        let mut flag = shared.0.lock().unwrap();
        *flag = true;
        token.cancel();
        shared.1.notify_one();
        drop(flag);
        first.join().unwrap();
        assert!(second.join().unwrap());
    });
}

#[test]
fn a_once_runs_one_initialiser_and_shows_its_work_to_all() {
    check(2, || {
        let shared = Arc::new((Once::new(), Data::default()));
        let call = |(once, data): &(Once, Data)| (once.call_once(|| add_one(data)), data.get()).1;
        let waiter = spawn_with(&shared, |(once, data)| (once.wait(), data.get()).1);
        let rival = spawn_with(&shared, call);
        assert_eq!([call(&shared), rival.join().unwrap(), waiter.join().unwrap()], [1; 3]);
    });
}
