//! The jobs for several workers.

use bench_kit::timing::time_each;
use bench_kit::workload::{BUSY_TASKS, BUSY_TURNS, CAPACITY, EQUAL_TASKS, LOCKERS, LOCKS, compute};
use std::time::Duration;
use withy::sync::{Arc, Mutex};
use withy::{JoinHandle, channel};

/// Spawns `count` tasks, and then waits for them all.
pub fn side_by_side(count: usize, spawn: impl Fn() -> JoinHandle<()>) {
    let handles: Vec<_> = (0..count).map(|_| spawn()).collect();
    handles.into_iter().for_each(|handle| handle.join().unwrap());
}

/// Starts `task` on another worker than the caller's, by blocking this one until it has started.
fn spawn_elsewhere(task: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let (start, started) = std::sync::mpsc::channel();
    let handle = withy::spawn(move || {
        start.send(()).unwrap();
        task();
    });
    started.recv_timeout(Duration::from_secs(10)).expect("another worker takes the task");
    handle
}

pub fn equal() {
    time_each(1, |batches| {
        (0..batches).for_each(|_| side_by_side(EQUAL_TASKS, || withy::spawn(compute)));
    });
}

/// The worst case: the tasks that turn out to be busy have all started on one worker. New tasks go to
/// the worker that has the fewest, so idle ones on the caller's send them all to the other.
pub fn uneven() {
    for _ in 0..2 * BUSY_TASKS {
        withy::spawn_local(|| withy::sleep(Duration::MAX));
    }
    time_each(1, |batches| {
        let task = move || {
            for _ in 0..batches * BUSY_TURNS {
                compute();
                withy::yield_now();
            }
        };
        side_by_side(BUSY_TASKS, || withy::spawn(task));
    });
}

pub fn round_trip() {
    trips_to(|| {});
}

/// Each side computes for longer than a worker spins, so every spin fails.
pub fn slow_round_trip() {
    trips_to(compute);
}

fn trips_to(work: fn()) {
    let (ask, questions) = channel::unbounded();
    let (answer, answers) = channel::unbounded();
    let partner = spawn_elsewhere(move || {
        while let Ok(number) = questions.recv() {
            work();
            answer.send(number).unwrap();
        }
    });
    time_each(1, move |trips| {
        for number in 0..trips {
            ask.send(number).unwrap();
            assert_eq!(answers.recv().unwrap(), number);
            work();
        }
    });
    partner.join().unwrap();
}

pub fn spawn_and_join(tasks: usize) {
    time_each(tasks, |batches| {
        (0..batches).for_each(|_| side_by_side(tasks, || withy::spawn(|| {})));
    });
}

pub fn trips_to_the_pool() {
    time_each(1, |trips| (0..trips).for_each(|_| withy::unblock(|| {})));
}

pub fn stream() {
    time_each(1, |messages| {
        let (sender, receiver) = channel::bounded(CAPACITY);
        spawn_elsewhere(move || (0..messages).for_each(|number| sender.send(number).unwrap()));
        (0..messages).for_each(|number| assert_eq!(receiver.recv().unwrap(), number));
    });
}

/// With `holder_waits`, each task finds the lock held at first, by one that has let them run.
pub fn contend(holder_waits: bool) {
    time_each(LOCKERS * LOCKS, |batches| {
        let total = Arc::new(Mutex::new(0));
        let held = holder_waits.then(|| total.lock());
        let locker = |_| {
            let total = total.clone();
            withy::spawn(move || (0..batches * LOCKS).for_each(|_| *total.lock().unwrap() += 1))
        };
        let lockers: Vec<_> = (0..LOCKERS).map(locker).collect();
        if let Some(_held) = held {
            withy::yield_now();
        }
        lockers.into_iter().for_each(|it| it.join().unwrap());
        assert_eq!(*total.lock().unwrap(), LOCKERS * batches * LOCKS);
    });
}
