//! What the locks promise beyond std's: order, yielding, and working between tasks and threads.

use std::fmt::Debug;
use std::rc::Rc;

use withy::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use withy::sync::{Arc, Condvar, Mutex, RwLock, RwLockWriteGuard, Semaphore};
use withy::{sleep, spawn_local, yield_now};
use withy_harness::probes::{MS, switches_in};
use withy_harness::{in_virtual_time, on_each_runtime, on_workers, within_limit};

use crate::{from_all_sides, start};

#[test]
fn a_running_task_passes_a_mutexs_waiters_until_one_has_waited_a_millisecond() {
    for (held_for, expected) in [(MS / 2, [9, 0, 1, 2]), (MS, [0, 1, 2, 9])] {
        in_virtual_time(move || {
            let order = Rc::new(Mutex::new(Vec::new()));
            let guard = order.lock().unwrap();
            let waiters = [0, 1, 2].map(|n| {
                let order = Rc::clone(&order);
                start(move || order.lock().unwrap().push(n))
            });
            sleep(held_for).unwrap();
            drop(guard);
            order.lock().unwrap().push(9);
            waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
            assert_eq!(*order.lock().unwrap(), expected);
        });
    }
}

#[test]
fn no_waiter_loses_its_turn_twice_even_while_time_stands_still() {
    type Take = for<'a> fn(&'a RwLock<()>) -> Box<dyn Debug + 'a>;
    let (read, write): (Take, Take) = (|it| Box::new(it.read()), |it| Box::new(it.write()));
    for (hog, waiter) in [(write, write), (write, read), (read, write)] {
        in_virtual_time(move || {
            static LOCK: RwLock<()> = RwLock::new(());
            let first = hog(&LOCK);
            let waiter = start(move || drop(waiter(&LOCK)));
            drop(first);
            let passes = (0..100).take_while(|_| {
                let _held = hog(&LOCK);
                yield_now();
                !waiter.is_finished()
            });
            assert_eq!(passes.count(), 1);
        });
    }
}

#[test]
fn a_busy_lock_needs_no_more_switches_after_a_holder_has_waited() {
    let switches = |first_waits: bool| {
        in_virtual_time(move || {
            let (mutex, rwlock) = (Mutex::new(()), RwLock::new(()));
            let work = |task| {
                if first_waits && task == 0 {
                    let _held = (mutex.lock(), rwlock.write());
                    sleep(5 * MS).unwrap();
                }
                for turn in 0..2000 {
                    match (task % 2, turn % 10) {
                        (0, _) => drop(mutex.lock()),
                        (_, 0) => drop(rwlock.write()),
                        _ => drop(rwlock.read()),
                    }
                }
            };
            switches_in(|| withy::scope(|it| (0..16).for_each(|n| drop(it.spawn(move || work(n))))))
        })
    };
    let (without, with) = (switches(false), switches(true));
    assert!(with < 2 * without, "{with} switches after one wait, and {without} with none");
}

#[test]
fn an_rwlock_admits_neighbouring_readers_together_and_a_writer_in_its_turn() {
    on_workers(1, || {
        let lock = Rc::new(RwLock::new(()));
        let log = Rc::new(Mutex::new(String::new()));
        let first = lock.read().unwrap();
        let tasks = ['W', 'a', 'b', 'X', 'c'].map(|name| {
            let (lock, log) = (Rc::clone(&lock), Rc::clone(&log));
            start(move || {
                let _guard = if name.is_uppercase() { Ok(lock.write()) } else { Err(lock.read()) };
                log.lock().unwrap().push(name);
                yield_now();
                log.lock().unwrap().push(name);
            })
        });
        assert!(lock.try_read().is_err());
        drop(first);
        tasks.into_iter().for_each(|task| task.join().unwrap());
        assert_eq!(*log.lock().unwrap(), "WWababXXcc");
    });
}

#[test]
fn downgrading_admits_waiting_readers_but_no_writer() {
    on_workers(1, || {
        static LOCK: RwLock<u8> = RwLock::new(0);
        let mut guard = LOCK.write().unwrap();
        let reader = start(|| *LOCK.read().unwrap());
        let writer = start(|| *LOCK.write().unwrap() = 2);
        *guard = 1;
        let guard = RwLockWriteGuard::downgrade(guard);
        assert_eq!((reader.join().unwrap(), *guard, writer.is_finished()), (1, 1, false));
        drop(guard);
        writer.join().unwrap();
        assert_eq!(*LOCK.read().unwrap(), 2);
    });
}

#[test]
fn a_condvar_notifies_the_longest_waiter_or_all() {
    on_workers(1, || {
        static WOKEN: Mutex<Vec<u8>> = Mutex::new(Vec::new());
        static CONDVAR: Condvar = Condvar::new();
        CONDVAR.notify_one();
        for n in 0..4 {
            start(move || CONDVAR.wait(WOKEN.lock().unwrap()).unwrap().push(n));
        }
        CONDVAR.notify_one();
        yield_now();
        assert_eq!(*WOKEN.lock().unwrap(), [0]);
        CONDVAR.notify_all();
        yield_now();
        assert_eq!(*WOKEN.lock().unwrap(), [0, 1, 2, 3]);
    });
}

#[test]
fn permits_go_to_waiters_in_order_and_nobody_barges() {
    on_each_runtime(|| {
        let semaphore = Arc::new(Semaphore::new(1));
        let order = Rc::new(Mutex::new(Vec::new()));
        let permit = semaphore.try_acquire().unwrap();
        for n in 0..5 {
            let (semaphore, order) = (Arc::clone(&semaphore), Rc::clone(&order));
            start(move || semaphore.acquire_owned().map(|_permit| order.lock().unwrap().push(n)));
        }
        assert_eq!(format!("{semaphore:?}"), "Semaphore { free: 0, waiting: 5 }");
        drop(permit);
        assert!(semaphore.try_acquire().is_none());
        let _last = semaphore.acquire().unwrap();
        assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn polling_a_flag_under_a_lock_lets_its_setter_run() {
    on_workers(1, || {
        static MUTEX: Mutex<bool> = Mutex::new(false);
        static RWLOCK: RwLock<bool> = RwLock::new(false);
        spawn_local(|| *MUTEX.lock().unwrap() = true);
        assert!((0..100_000).any(|_| *MUTEX.lock().unwrap()));
        spawn_local(|| *RWLOCK.write().unwrap() = true);
        assert!((0..100_000).any(|_| *RWLOCK.read().unwrap()));
    });
}

#[test]
fn a_panic_under_a_lock_passes_it_on_poisoned_and_returns_its_permit() {
    on_each_runtime(|| {
        let shared = Rc::new((Mutex::new(7), Semaphore::new(1)));
        let holder = Rc::clone(&shared);
        let panicker = start(move || {
            let _held = (holder.0.lock(), holder.1.acquire());
            yield_now();
            panic!("under the lock");
        });
        assert_eq!(*shared.0.lock().unwrap_err().into_inner(), 7);
        panicker.join().unwrap_err();
        assert!(shared.1.try_acquire().is_some());
    });
}

#[test]
fn locks_exclude_between_tasks_workers_runtimes_and_threads() {
    within_limit(|| {
        let (mutex, rwlock, semaphore) = (Mutex::new(0), RwLock::new((0, 0)), Semaphore::new(2));
        let inside = AtomicUsize::new(0);
        from_all_sides(|_| {
            for _ in 0..20 {
                let mut count = mutex.lock().unwrap();
                let before = *count;
                yield_now();
                *count = before + 1;
                drop(count);

                let mut pair = rwlock.write().unwrap();
                pair.0 += 1;
                yield_now();
                pair.1 += 1;
                drop(pair);
                let pair = *rwlock.read().unwrap();
                assert_eq!(pair.0, pair.1);

                let _permit = semaphore.acquire().unwrap();
                assert!(inside.fetch_add(1, SeqCst) < 2);
                yield_now();
                inside.fetch_sub(1, SeqCst);
            }
        });
        assert_eq!((mutex.into_inner().unwrap(), rwlock.into_inner().unwrap()), (120, (120, 120)));
    });
}

#[test]
fn a_condvar_passes_turns_between_tasks_workers_runtimes_and_threads() {
    within_limit(|| {
        let (turn, changed) = (Mutex::new(0), Condvar::new());
        from_all_sides(|me| {
            for _ in 0..10 {
                *changed.wait_while(turn.lock().unwrap(), |turn| *turn % 6 != me).unwrap() += 1;
                changed.notify_all();
            }
        });
        assert_eq!(turn.into_inner().unwrap(), 60);
    });
}
