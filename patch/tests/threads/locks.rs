//! std's locks and channels suspend only the virtual thread, and can be shared with real ones.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use withy_patch::unpatched;

use crate::stage::*;

#[test]
fn a_crowd_waits_for_a_mutex() {
    adopting_alone(|| {
        let count = Mutex::new(0);
        let guard = count.lock().unwrap();
        crowd_waits(|| *count.lock().unwrap() += 1, || drop(guard));
        assert_eq!(count.into_inner().unwrap(), CROWD);
    });
}

#[test]
fn a_crowd_waits_to_read_and_to_write() {
    adopting_alone(|| {
        let lock = RwLock::new(());
        let guard = lock.write().unwrap();
        crowd_waits(|| drop(lock.read()), || drop(guard));
        let guard = lock.read().unwrap();
        crowd_waits(|| drop(lock.write()), || drop(guard));
    });
}

#[test]
fn a_crowd_waits_at_a_barrier() {
    adopting_alone(|| {
        let barrier = Barrier::new(CROWD + 1);
        crowd_waits(|| _ = barrier.wait(), || _ = barrier.wait());
    });
}

#[test]
fn a_crowd_waits_for_a_once_lock_whose_initialiser_waits() {
    adopting_alone(|| {
        let (cell, (sender, receiver)) = (OnceLock::new(), mpsc::channel());
        let receiver = Mutex::new(receiver);
        let get = || *cell.get_or_init(|| receiver.lock().unwrap().recv().unwrap());
        crowd_waits(|| assert_eq!(get(), 5), || sender.send(5).unwrap());
    });
}

#[test]
fn a_crowd_waits_to_send() {
    adopting_alone(|| {
        let (sender, receiver) = mpsc::sync_channel(0);
        let receive_all = || assert_eq!(receiver.iter().take(CROWD).count(), CROWD);
        crowd_waits(|| sender.send(()).unwrap(), receive_all);
    });
}

#[test]
fn timed_waits_run_their_time() {
    both_ways(|| {
        let (time, start) = (Duration::from_millis(10), Instant::now());
        let (mutex, condvar, (_sender, receiver)) =
            (Mutex::new(()), Condvar::new(), mpsc::channel::<()>());
        assert!(condvar.wait_timeout(mutex.lock().unwrap(), time).unwrap().1.timed_out());
        assert_eq!(receiver.recv_timeout(time), Err(mpsc::RecvTimeoutError::Timeout));
        assert!(start.elapsed() >= 2 * time);
    });
}

#[test]
fn a_loop_that_yields_lets_the_others_run() {
    adopting_alone(|| {
        let switches =
            withy_harness::probes::switches_in(|| (0..10).for_each(|_| thread::yield_now()));
        assert!(switches >= 10, "{switches} switches");
        let is_set = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| is_set.store(true, SeqCst));
            while !is_set.load(SeqCst) {
                thread::yield_now();
            }
        });
    });
}

#[test]
fn real_and_virtual_threads_take_turns_under_one_lock() {
    const THREADS: usize = 8;
    adopting(3, || {
        let (turn, changed) = (Mutex::new(0), Condvar::new());
        let play = |own: usize| {
            assert_eq!(is_task(), own.is_multiple_of(2));
            for _ in 0..100 {
                let is_anothers = |turn: &mut usize| *turn % THREADS != own;
                let mut turn = changed.wait_while(turn.lock().unwrap(), is_anothers).unwrap();
                thread::yield_now();
                *turn += 1;
                changed.notify_all();
            }
        };
        thread::scope(|scope| {
            for own in (0..THREADS).step_by(2) {
                scope.spawn(move || play(own));
                unpatched(|| scope.spawn(move || play(own + 1)));
            }
        });
        assert_eq!(turn.into_inner().unwrap(), 100 * THREADS);
    });
}

#[test]
fn a_real_thread_that_waited_before_the_first_run_is_still_woken() {
    withy_harness::alone(|| {
        let (sender, receiver) = mpsc::channel();
        let early = thread::Builder::new().name("early".to_owned()).spawn(move || receiver.recv());
        withy_harness::wait_until("it sleeps", || {
            let mut tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            let status =
                |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("stat"));
            tasks.any(|task| status(task).is_ok_and(|status| status.contains("(early) S")))
        });
        virtually(move || sender.send(3).unwrap());
        assert_eq!(early.unwrap().join().unwrap(), Ok(3));
    });
}
