//! The jobs in which many tasks meet: bursts, timers, and channels with many ends.

use crate::{side_by_side, time};
use bench_kit::timing::report_lateness;
use bench_kit::workload::{ARMS, BURST, CAPACITY, LISTENERS, NEWS, SLEEPERS, nap};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};
use std::task::Poll;
use std::time::Instant;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Barrier, Mutex, broadcast, mpsc, watch};

/// On one worker, tokio's best is the runtime that does not steal.
fn builder(workers: usize) -> Builder {
    let mut builder =
        if workers == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(workers);
    builder
}

pub fn runtime(workers: usize) -> Runtime {
    builder(workers).build().unwrap()
}

pub async fn burst(batches: usize) {
    let gate = Arc::new(Barrier::new(BURST));
    for _ in 0..batches {
        side_by_side(BURST, || {
            let gate = gate.clone();
            async move { _ = gate.wait().await }
        })
        .await;
    }
}

pub fn timers(workers: usize) {
    let sleeper = |number| {
        tokio::spawn(async move {
            let start = Instant::now();
            tokio::time::sleep(nap(number)).await;
            start.elapsed() - nap(number)
        })
    };
    let runtime = builder(workers).enable_time().build().unwrap();
    let all = runtime.spawn(async move {
        let (sleepers, mut lateness) = (Vec::from_iter((0..SLEEPERS).map(sleeper)), Vec::new());
        for sleeper in sleepers {
            lateness.push(sleeper.await.unwrap());
        }
        lateness
    });
    report_lateness(runtime.block_on(all).unwrap());
}

/// `select!` cannot take a list, so this polls the receivers by hand, from a place that moves on.
pub async fn select(messages: usize) {
    let (senders, mut receivers): (Vec<_>, Vec<_>) =
        (0..ARMS).map(|_| mpsc::channel(CAPACITY)).unzip();
    for sender in senders.clone() {
        tokio::spawn(async move {
            for number in 0..messages {
                sender.send(number).await.unwrap();
            }
        });
    }
    for first in 0..ARMS * messages {
        let any = poll_fn(|context| {
            let mut arms = (first..first + ARMS).map(|it| receivers[it % ARMS].poll_recv(context));
            arms.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        any.await.unwrap();
    }
}

pub fn broadcast(workers: usize) {
    let (news, _) = broadcast::channel(NEWS);
    let subscriber = news.clone();
    let listener = |done| {
        let mut news = subscriber.subscribe();
        async move {
            while let Ok(number) = news.recv().await {
                if number == NEWS - 1 {
                    report(&done).await;
                }
            }
        }
    };
    fan_out(workers, NEWS, listener, move || (0..NEWS).for_each(|it| _ = news.send(it).unwrap()));
}

pub fn watch(workers: usize) {
    let (level, first) = watch::channel(0);
    let listener = |done| {
        let mut level = first.clone();
        async move {
            while level.changed().await.is_ok() {
                std::hint::black_box(*level.borrow());
                report(&done).await;
            }
        }
    };
    fan_out(workers, 1, listener, move || level.send(1).unwrap());
}

/// The last listener of each round tells `done`.
async fn report(done: &mpsc::Sender<()>) {
    static HEARD: AtomicUsize = AtomicUsize::new(1);
    if HEARD.fetch_add(1, AcqRel).is_multiple_of(LISTENERS) {
        done.send(()).await.unwrap();
    }
}

/// Times rounds in which `tell` sends `messages`, and then waits until each listener has had them.
fn fan_out<L: Future<Output = ()> + Send + 'static>(
    workers: usize,
    messages: usize,
    listener: impl Fn(mpsc::Sender<()>) -> L,
    tell: impl Fn() + Clone + Send + 'static,
) {
    let (runtime, (done, all_done)) = (runtime(workers), mpsc::channel(1));
    (0..LISTENERS).for_each(|_| drop(runtime.spawn(listener(done.clone()))));
    let all_done = Arc::new(Mutex::new(all_done));
    time(runtime, LISTENERS * messages, |rounds| {
        let (tell, all_done) = (tell.clone(), all_done.clone());
        async move {
            let mut all_done = all_done.lock().await;
            for _ in 0..rounds {
                tell();
                all_done.recv().await.unwrap();
            }
        }
    });
}
