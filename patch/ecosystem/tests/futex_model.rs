//! Model-checks the futex table, on its real code, with loom's lock and atomics.

#[path = "../../src/threads/table.rs"]
#[allow(dead_code)]
mod table;

mod lock {
    pub use loom::sync::atomic;

    pub struct Lock<T>(loom::sync::Mutex<T>);

    impl<T> Lock<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
            f(&mut self.0.lock().unwrap())
        }
    }
}

use std::sync::Arc;
use std::task::Wake;

use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use loom::thread::{self, JoinHandle, Thread};
use table::{Outcome, Table};

/// Two futexes in one bucket.
struct World {
    table: Table,
    words: [AtomicU32; 2],
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl World {
    fn new() -> Arc<Self> {
        Arc::new(Self { table: Table::new(1), words: [0, 0].map(AtomicU32::new) })
    }

    /// Starts a thread that waits while a word is zero. One that is not patient times out at once.
    fn waiter(self: &Arc<Self>, word: usize, is_patient: bool) -> JoinHandle<Outcome> {
        let world = self.clone();
        thread::spawn(move || {
            let waker = Arc::new(Unparker(thread::current())).into();
            let park = || is_patient.then(thread::park).is_some();
            // SAFETY: parking unwinds only if the model has failed.
            unsafe { world.table.wait(&world.words[word], 0, !0, waker, park) }
        })
    }

    fn set_and_wake(&self, word: usize, limit: u32) -> u32 {
        self.set_and_wake_by(word, limit, None::<fn()>)
    }

    fn set_and_wake_by(&self, word: usize, limit: u32, courier: Option<impl FnOnce()>) -> u32 {
        self.words[word].store(1, Relaxed);
        self.table.wake(std::ptr::from_ref(&self.words[word]).addr(), !0, limit, |_| 0, courier)
    }
}

fn model(f: impl Fn(Arc<World>) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || f(World::new()));
}

fn woken(waiters: impl IntoIterator<Item = JoinHandle<Outcome>>) -> u32 {
    waiters.into_iter().map(|it| u32::from(it.join().unwrap() == Outcome::Woken)).sum()
}

#[test]
fn a_waiter_sees_the_change_or_gets_the_wake() {
    model(|world| {
        let waiter = world.waiter(0, true);
        assert_eq!(world.set_and_wake(0, 1), woken([waiter]));
    });
}

#[test]
fn a_wake_for_all_strands_nobody() {
    model(|world| {
        let waiters = [world.waiter(0, true), world.waiter(0, true)];
        assert_eq!(world.set_and_wake(0, u32::MAX), woken(waiters));
    });
}

#[test]
fn a_wake_that_races_with_a_timeout_is_counted_only_if_it_is_reported() {
    model(|world| {
        let (hasty, patient) = (world.waiter(0, false), world.waiter(0, true));
        let count = world.set_and_wake(0, 1) + world.set_and_wake(0, 1);
        assert_eq!(count, woken([hasty, patient]));
    });
}

#[test]
fn a_waiter_on_another_address_in_the_bucket_takes_no_wake() {
    model(|world| {
        let (other, waiter) = (world.waiter(1, false), world.waiter(0, true));
        assert_eq!(world.set_and_wake(0, 1), woken([waiter]));
        assert_eq!(woken([other]), 0);
    });
}

#[test]
fn a_promised_wake_is_kept_and_counted_once() {
    model(|world| {
        let waiters = [world.waiter(0, false), world.waiter(0, true)];
        let mut is_called = false;
        let count =
            world.set_and_wake_by(0, 1, Some(|| is_called = true)) + world.set_and_wake(0, 1);
        if is_called {
            world.table.keep_promises();
        }
        assert_eq!(count, woken(waiters));
    });
}
