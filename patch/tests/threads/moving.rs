//! A started virtual thread changes worker, and takes everything along.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{hint, thread};

use withy::channel::bounded;
use withy::{CancelToken, Handle, JoinHandle, sleep, spawn, spawn_local, yield_now};
use withy_harness::probes::*;
use withy_harness::system::is_emulated;
use withy_harness::{skip_if, wait_until};

use crate::stage::*;

/// The caller's worker, as a dump names it.
fn worker() -> usize {
    let name = format!("task {} ", withy::task::current().unwrap().id());
    let dump = format!("{:#}", Handle::current().unwrap().dump());
    let line = dump.lines().find(|line| line.trim_start().starts_with(&name));
    // A dump misses a task that is in the mail.
    let Some(line) = line else { return worker() };
    line.split_once("worker ").unwrap().1[..1].parse().unwrap()
}

/// Starts `count` tasks on worker 1, of two, and then lets them all call `f`.
fn crowd(count: usize, f: impl Fn() + Send + Sync + 'static) -> Vec<JoinHandle<()>> {
    let (f, go, mut tasks) = (Arc::new(f), CancelToken::new(), Vec::new());
    // New tasks go to the worker with the fewest.
    (0..4 * count).for_each(|_| drop(spawn_local(until_cancelled)));
    while tasks.len() < count {
        let (f, go, (report, reported)) = (f.clone(), go.clone(), bounded(1));
        let task = spawn(move || {
            // Worker 0 steals it if worker 1 is slow to wake.
            let is_in_place = worker() == 1;
            report.send(is_in_place).unwrap();
            if is_in_place && go.cancelled().is_ok() {
                f();
            }
        });
        tasks.extend(reported.recv().unwrap().then_some(task));
    }
    go.cancel();
    tasks
}

/// Runs `f` to its end in a [`crowd`]. Worker 0 is idle.
fn crowded(count: usize, f: impl Fn() + Send + Sync + 'static) {
    adopting(2, move || crowd(count, f).into_iter().for_each(|task| task.join().unwrap()));
}

/// Keeps its worker busy, in short turns.
fn work() {
    (0..200).for_each(|_| hint::spin_loop());
    yield_now();
}

/// Works until some task has moved. Each is then likely to be on another worker than some of its wakers name.
fn work_until_a_move() {
    while metrics().moves == 0 {
        work();
    }
}

#[test]
fn busy_tasks_spread_to_an_idle_worker() {
    static WORKERS: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    crowded(8, || {
        work_until_a_move();
        let worker = worker();
        WORKERS.lock().unwrap().push(worker);
    });
    let workers = WORKERS.lock().unwrap();
    assert!(workers.contains(&0) && workers.contains(&1), "{workers:?}");
}

#[test]
fn thread_locals_guards_and_errno_go_along() {
    thread_local!(static OWN: RefCell<Rc<u32>> = RefCell::default());
    crowded(8, || {
        let (id, lock) = (thread::current().id(), Mutex::new(0));
        OWN.with_borrow_mut(|own| {
            let (_guard, shared) = (lock.lock().unwrap(), own.clone());
            work_until_a_move();
            assert!(Rc::ptr_eq(own, &shared));
            assert!(OWN.with(|own| own.try_borrow().is_err()));
        });
        assert_eq!(thread::current().id(), id);
    });
}

#[test]
fn old_wakers_cancels_sockets_and_timers_still_reach_a_task_that_has_moved() {
    crowded(8, || {
        let ((near, far), token) = (socket_pair(), CancelToken::new());
        let (waker, woken) = (withy::task::waker(), Flag::default());
        token.run(|| {
            assert_timed_out(withy::with_timeout(MS, || (&near).read(&mut [0])));
            work_until_a_move();
            thread::scope(|scope| {
                scope.spawn(|| {
                    sleep(SHORT).unwrap();
                    woken.raise();
                    waker.wake();
                    sleep(SHORT).unwrap();
                    (&far).write_all(b"!").unwrap();
                    sleep(SHORT).unwrap();
                    token.cancel();
                });
                while !woken.is_raised() {
                    withy::shield(withy::task::park).unwrap();
                }
                withy::shield(|| (&near).read_exact(&mut [0])).unwrap();
                assert_eq!(until_cancelled(), why::TOKEN);
            });
        });
    });
}

#[test]
fn tasks_that_share_a_block_stay_together() {
    adopting(2, || {
        let (began, is_done) = (Instant::now(), Rc::new(std::cell::Cell::new(false)));
        let siblings = [(); 8].map(|()| {
            let is_done = is_done.clone();
            spawn_local(move || {
                while !is_done.get() {
                    work()
                }
            })
        });
        while began.elapsed() < 100 * MS {
            work();
        }
        assert_eq!(metrics().moves, 0);
        is_done.set(true);
        siblings.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
fn tasks_that_take_turns_come_together_and_stay() {
    skip_if!(is_emulated(), "its many dumps take minutes under an emulator");
    adopting(2, || {
        let ((ask, asked), (answer, answered)) = (bounded(1), bounded(1));
        let _echo = spawn(move || asked.iter().try_for_each(|it: u32| answer.send(it)));
        let trip = || assert_eq!((ask.send(7).unwrap(), answered.recv().unwrap()).1, 7);
        trip();
        // The first worker may have stolen the new task, and then there is nothing to move.
        while metrics().moves + metrics().steals == 0 {
            trip();
        }
        let began = Instant::now();
        (0..20_000).for_each(|_| trip());
        let allowed = 2 + began.elapsed().as_millis() as u64 / 100;
        assert!(metrics().moves <= allowed, "{:?}", metrics());
    });
}

#[test]
fn shutdown_cancels_tasks_that_have_moved_or_are_moving() {
    skip_if!(is_emulated(), "its many dumps take minutes under an emulator");
    for _ in 0..10 {
        adopting(2, || {
            crowd(8, || {
                while !withy::is_cancelled() {
                    work()
                }
            });
            wait_until("a task has moved", || metrics().moves > 0);
        });
    }
}
