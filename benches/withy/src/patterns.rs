//! The jobs in which many tasks meet: bursts, timers, and channels with many ends.

use crate::workers::side_by_side;
use bench_kit::timing::{report_lateness, time_each};
use bench_kit::workload::{ARMS, BURST, CAPACITY, LISTENERS, NEWS, SLEEPERS, nap};
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};
use std::time::Instant;
use withy::channel::{self, Select, broadcast, watch};
use withy::sync::{Arc, Barrier};

/// All of the tasks are alive at once, as connections are.
pub fn burst() {
    let gate = Arc::new(Barrier::new(BURST));
    time_each(BURST, |batches| {
        for _ in 0..batches {
            side_by_side(BURST, || {
                let gate = gate.clone();
                withy::spawn(move || _ = gate.wait())
            });
        }
    });
}

pub fn timers() {
    let sleeper = |number| {
        withy::spawn(move || {
            let start = Instant::now();
            withy::sleep(nap(number)).unwrap();
            start.elapsed() - nap(number)
        })
    };
    let sleepers: Vec<_> = (0..SLEEPERS).map(sleeper).collect();
    report_lateness(sleepers.into_iter().map(|it| it.join().unwrap()).collect());
}

pub fn select() {
    time_each(ARMS, |messages| {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..ARMS).map(|_| channel::bounded(CAPACITY)).unzip();
        for sender in senders.clone() {
            withy::spawn(move || (0..messages).for_each(|number| sender.send(number).unwrap()));
        }
        for _ in 0..ARMS * messages {
            let arms =
                receivers.iter().fold(Select::new(), |arms, it| arms.recv(it, Result::unwrap));
            arms.wait().unwrap();
        }
    });
}

pub fn broadcast() {
    let (news, _) = broadcast::channel(NEWS);
    let listener = || {
        let mut news = news.subscribe();
        move || (0..NEWS).all(|_| news.recv().is_ok())
    };
    fan_out(NEWS, listener, || (0..NEWS).for_each(|number| news.send(number).unwrap()));
}

pub fn watch() {
    let (level, _) = watch::channel(0);
    let listener = || {
        let mut level = level.subscribe();
        move || level.changed().is_ok()
    };
    fan_out(1, listener, || level.send(1));
}

/// Times rounds in which `tell` sends `messages`, and then waits until each listener has had them.
fn fan_out<L>(messages: usize, listener: impl Fn() -> L, tell: impl Fn())
where
    L: FnMut() -> bool + Send + 'static,
{
    static HEARD: AtomicUsize = AtomicUsize::new(1);
    let (done, all_done) = channel::bounded(1);
    for _ in 0..LISTENERS {
        let (mut listen, done) = (listener(), done.clone());
        withy::spawn(move || {
            while listen() {
                if HEARD.fetch_add(1, AcqRel).is_multiple_of(LISTENERS) {
                    done.send(()).unwrap();
                }
            }
        });
    }
    time_each(LISTENERS * messages, |rounds| {
        for _ in 0..rounds {
            tell();
            all_done.recv().unwrap();
        }
    });
}
