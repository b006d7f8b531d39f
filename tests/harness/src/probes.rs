//! Small instruments that make tasks do something, or tell what they did.

#![allow(missing_docs, missing_debug_implementations, reason = "the short ones explain themselves")]

use std::fmt::{Debug, Display};
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use withy_runtime::io::{Green, Key, Selector};
use withy_runtime::task::Builder;
use withy_runtime::{Cancelled, Handle, JoinHandle, Metrics};

use crate::portable::{AsFd, PairedStream, std_pair};
pub use crate::waiters::*;
use crate::{LIMIT, logs, wait_until};

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
/// A timeout that is meant to run out.
pub const SHORT: Duration = Duration::from_millis(5);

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
    withy_runtime::sleep(Duration::MAX).unwrap_err().to_string()
}

/// Runs `f` in a region that is cancelled already.
pub fn cancelled<T>(f: impl FnOnce() -> T) -> T {
    let token = withy_runtime::CancelToken::new();
    token.cancel();
    token.run(f)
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
#[derive(Clone, Debug, Default)]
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
#[track_caller]
pub fn block_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + LIMIT / 2;
    while !done() {
        assert!(Instant::now() < deadline, "gave up holding the thread");
        hold_thread(MS / 4);
    }
}

/// Sleeps without giving up the worker, even on a virtual thread.
pub fn hold_thread(time: Duration) {
    withy_runtime::internal::unpatched(|| thread::sleep(time));
}

/// Starts a task on a worker other than the caller's, which it holds until then.
pub fn spawn_elsewhere<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let started = Flag::default();
    let starting = started.clone();
    let task = withy_runtime::spawn(move || {
        starting.raise();
        f()
    });
    started.block();
    withy_runtime::yield_now();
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

pub fn socket_pair() -> (Green<PairedStream>, Green<PairedStream>) {
    let (near, far) = std_pair();
    (Green::new(near).unwrap(), Green::new(far).unwrap())
}

/// Writes to a non-blocking end of a pair until there is no room, and gives the count.
pub fn fill(mut socket: &PairedStream) -> usize {
    let mut round = || std::iter::from_fn(|| socket.write(&[0; 4096]).ok()).sum::<usize>();
    let mut sent = round();
    // TCP finds more room at a delayed acknowledgement, and at its first probe of the peer's window.
    while cfg!(windows)
        && let more @ 1.. = (hold_thread(250 * MS), round()).1
    {
        sent += more;
    }
    sent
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

#[track_caller]
pub fn assert_timed_out<T: Debug>(result: io::Result<T>) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::TimedOut, "{error}");
    assert!(Cancelled::from_io(&error).unwrap().is_timeout());
}

#[track_caller]
pub fn assert_closed<T: Debug>(result: io::Result<T>) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::NotConnected, "{error}");
    assert!(error.to_string().contains("closed"), "{error}");
}

/// The key and the two directions of each event, by key.
pub fn select<S: AsFd, D>(
    selector: &mut Selector<S, D>,
    timeout: Option<Duration>,
) -> Vec<(Key, bool, bool)> {
    let events = selector.select(timeout).unwrap();
    let mut events: Vec<_> = events.iter().map(|e| (e.key, e.readable, e.writable)).collect();
    events.sort();
    events
}

/// Reads from a socket whose peer says nothing, and fails unless a short timeout ends that.
#[track_caller]
pub fn time_out_on_a_socket() {
    let (near, _far) = socket_pair();
    assert_timed_out(withy_runtime::with_timeout(MS, || io::Read::read(&mut &near, &mut [0])));
}
