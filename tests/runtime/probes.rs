//! Small instruments that make tasks do something, or tell what they did.

use std::fmt::Display;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use withy::io::Green;
use withy::task::Builder;
use withy::{Handle, JoinHandle, Metrics};
use withy_harness::{logs, wait_until};

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);

/// The message of each kind of `Cancelled`.
pub mod why {
    pub const DEADLINE: &str = "timed out: the deadline has passed";
    pub const TOKEN: &str = "cancelled by a token";
    pub const TASK: &str = "the task was cancelled";
    pub const SCOPE: &str = "the scope was cancelled";
    pub const SCOPE_PANICKED: &str = "cancelled by a panic in the scope";
    pub const SHUTDOWN: &str = "cancelled because the root task has returned";
    pub const UNWINDING: &str = "cancelled because the task is unwinding from a panic";
    pub const DROPPED: &str = "cancelled because the generator was dropped";
}

/// Waits until the caller is cancelled, and says why it was.
pub fn until_cancelled() -> String {
    withy::sleep(Duration::MAX).unwrap_err().to_string()
}

/// What happened, in order.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    pub fn note(&self, event: impl Display) {
        self.0.lock().unwrap().push(event.to_string());
    }

    /// A closure that notes `event`.
    pub fn noting<E: Display>(&self, event: E) -> impl FnOnce() + use<E> {
        let journal = self.clone();
        move || journal.note(event)
    }

    pub fn events(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// A signal that does not go through the runtime.
#[derive(Clone, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn raise(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Waits for it while other tasks run, whatever is cancelled.
    pub fn wait(&self) {
        wait_until("the flag is raised", || self.is_raised());
    }

    /// Waits for it without giving up the worker.
    pub fn block(&self) {
        block_until(|| self.is_raised());
    }
}

/// Holds the thread until `done` says yes.
pub fn block_until(mut done: impl FnMut() -> bool) {
    while !done() {
        thread::sleep(MS / 4);
    }
}

/// Starts a task on a worker other than the caller's, which it holds until then.
pub fn spawn_elsewhere<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let started = Flag::default();
    let starting = started.clone();
    let task = withy::spawn(move || {
        starting.raise();
        f()
    });
    started.block();
    withy::yield_now();
    task
}

/// Calls `f` when the result is dropped.
pub fn on_drop<F: FnOnce()>(f: F) -> OnDrop<F> {
    OnDrop(Some(f))
}

pub struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Panics without the hook's report, which is slow when backtraces are on.
pub fn unwind(message: &'static str) {
    panic::resume_unwind(Box::new(message))
}

/// The message of the panic in `result`.
#[track_caller]
pub fn panic_in<T>(result: thread::Result<T>) -> String {
    let Err(payload) = result else { panic!("there was no panic") };
    let text = payload.downcast_ref::<&str>().map(|text| (*text).to_owned());
    text.unwrap_or_else(|| *payload.downcast().unwrap())
}

/// The message that `f` panics with.
#[track_caller]
pub fn panic_of<T>(f: impl FnOnce() -> T) -> String {
    panic_in(panic::catch_unwind(AssertUnwindSafe(f)))
}

pub fn metrics() -> Metrics {
    Handle::current().unwrap().metrics()
}

/// How many switches the runtime makes during `f`.
pub fn switches_in(f: impl FnOnce()) -> u64 {
    let before = metrics().switches;
    f();
    metrics().switches - before
}

pub fn named(name: &str) -> Builder {
    Builder::new().name(name.to_owned())
}

pub fn socket_pair() -> (Green<UnixStream>, Green<UnixStream>) {
    let (near, far) = UnixStream::pair().unwrap();
    (Green::new(near).unwrap(), Green::new(far).unwrap())
}

/// The records of the log that contain `part`.
pub fn logs_with(part: &str) -> Vec<String> {
    logs().into_iter().filter(|record| record.contains(part)).collect()
}

/// Fails unless `text` has all of `parts`, in their order.
#[track_caller]
pub fn assert_says(text: impl Display, parts: &[&str]) {
    let text = text.to_string();
    let mut rest = text.as_str();
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { panic!("no {part:?} in:\n{text}") };
        rest = after;
    }
}
