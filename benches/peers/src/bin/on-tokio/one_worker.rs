//! The scheduler's costs on one thread.

use crate::{side_by_side, time};
use bench_kit::memory;
use bench_kit::workload::YIELDS;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::{JoinHandle, yield_now};

pub fn runtime() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

pub fn take_turns(tasks: usize) {
    time(runtime(), tasks * YIELDS, |batches| {
        side_by_side(tasks, move || async move {
            for _ in 0..batches * YIELDS {
                yield_now().await;
            }
        })
    });
}

pub fn spawn_and_join(tasks: usize) {
    time(runtime(), tasks, |batches| async move {
        let mut handles = Vec::with_capacity(tasks);
        for _ in 0..batches {
            handles.extend((0..tasks).map(|_| tokio::spawn(async {})));
            for handle in handles.drain(..) {
                handle.await.unwrap();
            }
        }
    });
}

pub async fn round_trips(trips: usize) {
    let (ask, mut questions) = unbounded_channel();
    let (answer, mut answers) = unbounded_channel();
    tokio::spawn(async move {
        while let Some(number) = questions.recv().await {
            answer.send(number).unwrap();
        }
    });
    for number in 0..trips {
        ask.send(number).unwrap();
        assert_eq!(answers.recv().await, Some(number));
    }
}

pub fn park(tasks: usize) {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let task = || async {
        STARTED.fetch_add(1, SeqCst);
        std::future::pending::<()>().await
    };
    Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let before = memory::footprint();
        let handles: Vec<_> = (0..tasks).map(|_| tokio::spawn(task())).collect();
        while STARTED.load(SeqCst) < tasks {
            yield_now().await;
        }
        let parked = memory::footprint();

        handles.iter().for_each(JoinHandle::abort);
        for handle in handles {
            assert!(handle.await.unwrap_err().is_cancelled());
        }
        tokio::time::sleep(memory::GRACE).await;
        memory::report(tasks, before, parked, memory::footprint());
    });
}
