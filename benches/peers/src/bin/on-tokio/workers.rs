//! The jobs for several workers, on the work-stealing runtime.

use crate::side_by_side;
use bench_kit::workload::{BUSY_TASKS, BUSY_TURNS, CAPACITY, EQUAL_TASKS, LOCKERS, LOCKS, compute};
use std::sync::Arc;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, mpsc};

pub fn runtime(workers: usize) -> Runtime {
    Builder::new_multi_thread().worker_threads(workers).build().unwrap()
}

pub async fn equal(batches: usize) {
    for _ in 0..batches {
        side_by_side(EQUAL_TASKS, || async { compute() }).await;
    }
}

pub async fn uneven(batches: usize) {
    side_by_side(BUSY_TASKS, || async move {
        for _ in 0..batches * BUSY_TURNS {
            compute();
            tokio::task::yield_now().await;
        }
    })
    .await;
}

pub async fn spawn_and_join(tasks: usize, batches: usize) {
    for _ in 0..batches {
        side_by_side(tasks, || async {}).await;
    }
}

pub async fn trips_to_the_pool(trips: usize) {
    for _ in 0..trips {
        tokio::task::spawn_blocking(|| {}).await.unwrap();
    }
}

pub async fn stream(messages: usize) {
    let (sender, mut receiver) = mpsc::channel(CAPACITY);
    tokio::spawn(async move {
        for number in 0..messages {
            sender.send(number).await.unwrap();
        }
    });
    for number in 0..messages {
        assert_eq!(receiver.recv().await, Some(number));
    }
}

pub async fn contend(holder_waits: bool, batches: usize) {
    let total = Arc::new(Mutex::new(0));
    let held = total.try_lock().ok().filter(|_| holder_waits);
    let locker = |_| {
        let total = total.clone();
        tokio::spawn(async move {
            for _ in 0..batches * LOCKS {
                *total.lock().await += 1;
            }
        })
    };
    let lockers: Vec<_> = (0..LOCKERS).map(locker).collect();
    if let Some(_held) = held {
        tokio::task::yield_now().await;
    }
    for locker in lockers {
        locker.await.unwrap();
    }
    assert_eq!(*total.lock().await, LOCKERS * batches * LOCKS);
}
