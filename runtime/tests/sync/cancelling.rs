//! Waiters that are cancelled, that unwind, or whose runtime ends.

use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use withy::channel::{self, RecvError, Select, SendError, TryRecvError};
use withy::io::Green;
use withy::sync::{Arc, Condvar, Mutex, RwLock, Semaphore, mpsc};
use withy::{Runtime, shield, yield_now};
use withy_harness::portable::std_pair;
use withy_harness::probes::on_drop;
use withy_harness::{everywhere, on_each_runtime, on_workers, within_limit};

use crate::{cancelled, start};

#[test]
fn a_waiter_that_is_handed_a_permit_and_cancelled_before_it_runs_takes_it() {
    on_each_runtime(|| {
        let semaphore = Arc::new(Semaphore::new(1));
        let permit = semaphore.acquire().unwrap();
        let [first, second] =
            [(); 2].map(|()| Arc::clone(&semaphore)).map(|it| start(|| it.acquire_owned()));
        drop(permit);
        first.cancel();
        let permit = first.join().unwrap().unwrap();
        assert!(!second.is_finished());
        drop(permit);
        assert!(second.join().unwrap().is_ok());
    });
}

#[test]
fn a_waiter_that_is_handed_a_message_and_cancelled_before_it_runs_takes_it() {
    on_each_runtime(|| {
        let (sender, receiver) = channel::bounded(0);
        let also = receiver.clone();
        let plain = start(move || receiver.recv());
        let selecting = start(move || Select::new().recv(&also, Result::unwrap).wait());
        sender.try_send(1).unwrap();
        plain.cancel();
        selecting.cancel();
        sender.try_send(2).unwrap();
        assert_eq!((plain.join().unwrap(), selecting.join().unwrap()), (Ok(1), Ok(2)));
    });
}

#[test]
fn a_sender_whose_message_is_taken_before_it_sees_its_cancel_succeeds() {
    on_each_runtime(|| {
        let (sender, receiver) = channel::bounded(0);
        let task = start(move || sender.send(1));
        task.cancel();
        assert_eq!(receiver.try_recv(), Ok(1));
        assert_eq!(task.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_cancelled_waiter_leaves_the_line_and_the_others_keep_their_order() {
    on_each_runtime(|| {
        let (sender, receiver) = channel::bounded(0);
        let [_, middle, _] =
            [1, 2, 3].map(|n| (n, sender.clone())).map(|(n, end)| start(move || end.send(n)));
        middle.cancel();
        assert!(matches!(middle.join().unwrap(), Err(SendError::Cancelled(2, _))));
        assert_eq!([(); 3].map(|()| receiver.try_recv()), [Ok(1), Ok(3), Err(TryRecvError::Empty)]);
    });
}

#[test]
fn when_cancelled_a_call_goes_through_only_if_it_need_not_wait() {
    everywhere(|| {
        let (sender, receiver) = channel::bounded(1);
        let semaphore = Semaphore::new(1);
        cancelled(|| {
            assert_eq!(sender.send(1), Ok(()));
            assert!(matches!(sender.send(2), Err(SendError::Cancelled(2, _))));
            assert_eq!(receiver.recv(), Ok(1));
            assert!(matches!(receiver.recv(), Err(RecvError::Cancelled(_))));
            assert_eq!(receiver.iter().next(), None);
            let _permit = semaphore.acquire().unwrap();
            assert!(semaphore.acquire().is_err());
        });
        assert!(semaphore.try_acquire().is_some());
    });
}

#[test]
fn a_cancelled_loop_that_never_has_to_wait_is_stopped_and_loses_nothing() {
    on_each_runtime(|| {
        let (sender, receiver) = channel::unbounded();
        let error = cancelled(|| (0..100_000).try_for_each(|n| sender.send(n))).unwrap_err();
        drop(sender);
        assert!(receiver.iter().eq(0..error.into_inner()));
        let semaphore = Semaphore::new(1);
        assert!(cancelled(|| (0..100_000).any(|_| semaphore.acquire().is_err())));
        assert!(semaphore.try_acquire().is_some());
    });
}

#[test]
fn the_twins_of_std_wait_on_when_cancelled() {
    on_workers(1, || {
        static MUTEX: Mutex<u8> = Mutex::new(1);
        static RWLOCK: RwLock<u8> = RwLock::new(2);
        static CONDVAR: Condvar = Condvar::new();
        let (sender, receiver) = mpsc::channel();
        let on_condvar = start(|| *CONDVAR.wait(MUTEX.lock().unwrap()).unwrap());
        let guards = (MUTEX.lock(), RWLOCK.write());
        let tasks = [
            on_condvar,
            start(|| *MUTEX.lock().unwrap()),
            start(|| *RWLOCK.read().unwrap()),
            start(move || receiver.recv().unwrap()),
        ];
        tasks.iter().for_each(|task| task.cancel());
        (0..3).for_each(|_| yield_now());
        assert!(!tasks.iter().any(|task| task.is_finished()));
        drop(guards);
        CONDVAR.notify_one();
        sender.send(3).unwrap();
        assert_eq!(tasks.map(|task| task.join().unwrap()), [1, 1, 2, 3]);
    });
}

#[test]
fn a_destructor_does_io_while_its_task_panics_and_no_neighbours_lock_is_poisoned() {
    on_each_runtime(|| {
        let (near, far) = std_pair();
        let (near, far) = (Green::new(near).unwrap(), Green::new(far).unwrap());
        let (mutex, rwlock) = (Mutex::new(()), RwLock::new(()));
        let guards = (mutex.lock(), rwlock.write());
        let panicker = start(move || {
            let _cleanup = on_drop(|| {
                assert!(std::io::read_to_string(&far).is_err());
                assert_eq!(shield(|| std::io::read_to_string(&far)).unwrap(), "bye");
            });
            panic!("with clean-up to do");
        });
        assert!(!panicker.is_finished());
        drop(guards);
        assert!(!mutex.is_poisoned() && !rwlock.is_poisoned());
        (&near).write_all(b"bye").unwrap();
        drop(near);
        panicker.join().unwrap_err();
    });
}

#[test]
fn a_destructor_waits_for_a_lock_while_its_task_panics_and_poisons_only_what_the_task_held() {
    on_each_runtime(|| {
        let locks = Rc::new((Mutex::new(0), Mutex::new(())));
        let guard = locks.0.lock().unwrap();
        let theirs = Rc::clone(&locks);
        let panicker = start(move || {
            let _held = theirs.1.lock();
            let _cleanup = on_drop(|| *theirs.0.lock().unwrap() += 1);
            panic!("with clean-up to do");
        });
        drop(guard);
        panicker.join().unwrap_err();
        assert_eq!(*locks.0.lock().unwrap(), 1);
        assert!(locks.1.is_poisoned());
    });
}

#[test]
fn tasks_that_are_parked_when_the_runtime_ends_run_their_destructors_once() {
    within_limit(|| {
        for workers in [1, 3] {
            let (sender, receiver) = channel::bounded::<u8>(0);
            let (unheard, _deaf) = channel::bounded(0);
            let dropped = Arc::new(Mutex::new(Vec::new()));
            let waits: [Box<dyn FnOnce() -> bool + Send>; 5] = [
                Box::new(move || receiver.recv().is_err()),
                Box::new(move || unheard.send(1).is_err()),
                Box::new(|| Semaphore::new(0).acquire().is_err()),
                Box::new(|| Select::<()>::new().wait().is_err()),
                Box::new(|| withy::block_on(std::future::pending::<()>()).is_err()),
            ];
            let root = || {
                let (arrive, arrivals) = channel::unbounded();
                for (n, wait) in waits.into_iter().enumerate() {
                    let (dropped, arrive) = (Arc::clone(&dropped), arrive.clone());
                    withy::spawn(move || {
                        let _note = on_drop(|| dropped.lock().unwrap().push(n));
                        drop(arrive);
                        assert!(wait());
                    });
                }
                drop(arrive);
                assert_eq!(arrivals.recv(), Err::<(), _>(RecvError::Closed));
            };
            Runtime::new().workers(workers).run(root).unwrap();
            let mut dropped = dropped.lock().unwrap();
            dropped.sort_unstable();
            assert_eq!(*dropped, [0, 1, 2, 3, 4]);
            assert!(sender.try_send(1).is_err());
        }
    });
}

#[test]
fn a_cancelled_loop_fails_however_many_locks_come_between_its_sends() {
    everywhere(|| {
        let (lock, (sender, _receiver)) = (Mutex::new(()), channel::unbounded());
        let take_locks = |count| (0..count).for_each(|_| drop(lock.lock()));
        for (head_start, locks) in (0..3).flat_map(|start| (0..4).map(move |locks| (start, locks)))
        {
            withy::sleep(Duration::ZERO).unwrap();
            take_locks(head_start);
            let step = |n| sender.send(n).map(|()| take_locks(locks));
            let looped = withy::with_timeout(Duration::ZERO, || (0..1000).try_for_each(step));
            assert!(looped.is_err(), "with {head_start} locks before and {locks} between");
        }
    });
}
