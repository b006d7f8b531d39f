//! Models of whole runtimes: how workers sleep, wake, steal and end.

use std::sync::Arc;
use std::time::Duration;

use loom::sync::mpsc;

use super::{Data, check, runtime, spawn, spawn_with};
use crate::engine::base::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use crate::engine::spawn;
use crate::engine::worker::current;
use crate::{Handle, sleep};

#[test]
fn a_worker_never_sleeps_through_a_wake_and_its_task_sees_what_came_before() {
    check(2, || {
        let count = Arc::new(AtomicU8::new(0));
        let root = || {
            let wakers = [spawn::waker(), spawn::waker()].map(|waker| {
                spawn_with(&count, |count| {
                    count.fetch_add(1, Relaxed);
                    waker.wake();
                })
            });
            while count.load(Relaxed) < 2 {
                spawn::park().unwrap();
            }
            wakers
        };
        // The last wake may race with the worker's end.
        runtime(1).run(root).unwrap().into_iter().for_each(|waker| waker.join().unwrap());
    });
}

#[test]
fn a_task_on_another_worker_is_started_and_joined() {
    check(2, || {
        let root = || crate::spawn(|| Data::new(1)).join().unwrap().get();
        assert_eq!(runtime(2).run(root).unwrap(), 1);
    });
}

#[test]
fn a_task_that_is_placed_on_a_stuck_worker_is_stolen() {
    check(2, || {
        let root = || {
            // This one makes the loads equal, so that the next stays here.
            crate::spawn(|| sleep(Duration::MAX));
            let (done, finished) = mpsc::channel();
            crate::spawn(move || done.send(()).unwrap());
            finished.recv().unwrap();
        };
        runtime(2).run(root).unwrap();
    });
}

#[test]
fn a_worker_that_gets_stuck_leaves_the_stealing_to_an_idle_one() {
    check(1, || {
        let root = || {
            let (done, finished) = mpsc::channel();
            let (release, released) = mpsc::channel();
            crate::spawn(move || released.recv().unwrap());
            // These make the loads equal, so that the last goes to one of the two stuck workers.
            crate::spawn(|| sleep(Duration::MAX));
            crate::spawn(move || done.send(()).unwrap());
            finished.recv().unwrap();
            release.send(()).unwrap();
        };
        runtime(3).run(root).unwrap();
    });
}

#[test]
fn a_runtime_ends_only_after_it_has_cancelled_and_run_every_task() {
    check(2, || {
        let has_ended = Arc::new(AtomicBool::new(false));
        let ended = has_ended.clone();
        let last = move || ended.store(sleep(Duration::MAX).is_err(), Relaxed);
        runtime(2).run(|| drop(crate::spawn(|| drop(crate::spawn_local(last))))).unwrap();
        assert!(has_ended.load(Relaxed));
    });
}

#[test]
fn a_spawn_from_outside_that_races_with_the_end_is_run_or_refused() {
    check(3, || {
        let root = || {
            let handle = Handle::current().unwrap();
            spawn(move || handle.spawn(|| sleep(Duration::MAX)))
        };
        let spawned = runtime(1).run(root).unwrap().join().unwrap();
        assert!(spawned.ok().is_none_or(|task| task.is_finished()));
    });
}

#[test]
fn the_watchdog_does_not_stay_parked_once_a_worker_has_woken() {
    check(3, || {
        let root = || {
            let (runtime, waker) = (current::shared().unwrap(), spawn::waker());
            // loom keeps `SeqCst` order only among values that were stored so, as this does.
            assert!(!runtime.clock.watchdog_may_park(|| false));
            let watchdog = spawn_with(&runtime, |runtime| {
                runtime.clock.watchdog_may_park(|| runtime.workers[0].mailbox.is_asleep())
            });
            let waker = spawn(|| waker.wake());
            spawn::park().unwrap();
            waker.join().and(watchdog.join()).unwrap();
            assert!(!runtime.clock.watchdog_is_parked.load(Relaxed));
        };
        runtime(1).run(root).unwrap();
    });
}
