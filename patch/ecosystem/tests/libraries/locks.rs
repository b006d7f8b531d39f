//! `parking_lot`, crossbeam and rayon.

use std::sync::Barrier;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, ReentrantMutex, RwLock};
use rayon::prelude::*;

use crate::stage::*;

#[test]
fn a_crowd_waits_for_each_of_parking_lots_locks() {
    adopting_alone(|| {
        let (mutex, reentrant, rwlock) =
            (Mutex::new(false), ReentrantMutex::new(()), RwLock::new(()));
        let guards = (mutex.lock(), reentrant.lock(), rwlock.write());
        crowd_waits(|| drop(mutex.lock()), || drop(guards.0));
        crowd_waits(|| drop(reentrant.lock()), || drop(guards.1));
        crowd_waits(|| drop(rwlock.read()), || drop(guards.2));

        let condvar = Condvar::new();
        assert!(condvar.wait_for(&mut mutex.lock(), Duration::from_millis(1)).timed_out());
        let release = || {
            *mutex.lock() = true;
            condvar.notify_all();
        };
        crowd_waits(|| condvar.wait_while(&mut mutex.lock(), |is_set| !*is_set), release);
    });
}

#[test]
fn a_crowd_waits_in_crossbeams_select() {
    adopting_alone(|| {
        let (sender, receiver) = crossbeam::channel::bounded(0);
        let (_silent, never) = crossbeam::channel::unbounded::<()>();
        let select = || {
            crossbeam::select! {
                recv(receiver) -> number => assert_eq!(number, Ok(5)),
                recv(never) -> _ => panic!("nothing was sent"),
            }
        };
        crowd_waits(select, || (0..CROWD).for_each(|_| sender.send(5).unwrap()));
    });
}

#[test]
fn rayons_threads_can_be_virtual() {
    adopting_alone(|| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(CROWD / 2).build().unwrap();
        let all_there = Barrier::new(CROWD / 2);
        pool.broadcast(|_| {
            all_there.wait();
            assert_few_kernel_threads();
        });
        assert_eq!(pool.install(|| (1..=1000_u32).into_par_iter().sum::<u32>()), 500_500);
    });
}

#[test]
fn a_crowd_waits_for_rayons_real_threads() {
    adopting_alone(|| {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(2);
        let pool = withy_patch::unpatched(|| builder.build()).unwrap();
        let gate = RwLock::new(());
        let closed = gate.write();
        let job = || {
            drop(gate.read());
            is_task()
        };
        crowd_waits(|| assert!(!pool.install(job)), || drop(closed));
    });
}
