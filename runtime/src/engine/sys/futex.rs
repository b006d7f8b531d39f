//! Sleeping on a word of memory, for systems without Linux's futex.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

fn bucket(word: &AtomicU32) -> &'static (Mutex<()>, Condvar) {
    static BUCKETS: [(Mutex<()>, Condvar); 251] = [const { (Mutex::new(()), Condvar::new()) }; 251];
    &BUCKETS[word.as_ptr().addr() % BUCKETS.len()]
}

pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, time: Option<Duration>) {
    let (mutex, condvar) = bucket(word);
    let guard = mutex.lock().expect("nothing panics under it");
    if word.load(Relaxed) == expected {
        drop(condvar.wait_timeout(guard, time.unwrap_or(Duration::MAX)));
    }
}

pub(crate) fn futex_wake(word: &AtomicU32) {
    let (mutex, condvar) = bucket(word);
    drop(mutex.lock());
    condvar.notify_all();
}
