//! Starting calls that wait, and knowing that they do before the test goes on.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use withy_runtime::JoinHandle;

use crate::probes::{Flag, on_drop};
use crate::system::{Thread, is_asleep, this_thread};
use crate::{LIMIT, is_batching, wait_until};

/// Calls, in any tasks and threads, that are meant to wait.
#[derive(Clone, Debug, Default)]
pub struct Waiters {
    threads: Arc<Mutex<Vec<Thread>>>,
    one_has_ended: Flag,
}

impl Waiters {
    /// Calls `f` as one of them.
    pub fn call<T>(&self, f: impl FnOnce() -> T) -> T {
        let (_end, thread) = (on_drop(|| self.one_has_ended.raise()), this_thread());
        self.threads.lock().unwrap().push(thread);
        f()
    }

    /// Waits until `count` calls wait, and fails if one has ended instead.
    ///
    /// A call waits if its thread sleeps in the kernel, or has gone on to the task that asks.
    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        wait_until("the calls wait", || {
            // A virtual thread may change threads at any wait.
            let own = this_thread();
            let threads = self.threads.lock().unwrap().clone();
            let stopped = threads.iter().filter(|&thread| *thread == own || is_asleep(thread));
            let all_wait = stopped.count() == count;
            assert!(!self.one_has_ended.is_raised(), "a call did not wait");
            all_wait
        });
    }
}

/// Wraps `f`, for any task or thread to call. The second closure waits until that call waits.
pub fn watched<T>(f: impl FnOnce() -> T) -> (impl FnOnce() -> T, impl FnOnce()) {
    let waiters = Waiters::default();
    let caller = waiters.clone();
    (move || caller.call(f), move || waiters.wait_for(1))
}

/// Calls `f`. Once that waits, a plain thread calls `wake`.
pub fn woken_by_thread<T>(wake: impl FnOnce() + Send, f: impl FnOnce() -> T) -> T {
    let waiters = Waiters::default();
    thread::scope(|threads| {
        threads.spawn(|| {
            waiters.wait_for(1);
            wake();
        });
        waiters.call(f)
    })
}

/// Runs `f` alongside the caller: as a task if that is one. Calling what this returns joins it.
pub fn start<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> Box<dyn FnOnce() -> T> {
    if withy_runtime::task::current().is_some() {
        let task = withy_runtime::spawn(f);
        Box::new(|| task.join().unwrap())
    } else {
        let thread = std::thread::spawn(f);
        Box::new(|| thread.join().unwrap())
    }
}

/// [`start`], which returns only once `f` has reached its first wait.
pub fn start_waiting<T: Send + 'static>(
    f: impl FnOnce() -> T + Send + 'static,
) -> Box<dyn FnOnce() -> T> {
    let (f, has_stopped) = watched(f);
    let join = start(f);
    has_stopped();
    join
}

/// Calls `f`, and fails if only a long timeout ends its waits: the sign of a lost wake-up.
#[track_caller]
pub fn woken<T>(f: impl FnOnce() -> T) -> T {
    let deadline = Instant::now() + LIMIT / 4;
    let result = withy_runtime::with_deadline(deadline, f);
    assert!(Instant::now() < deadline, "nothing woke the wait");
    result
}

/// Starts a task on this worker, and lets it run until it waits.
pub fn waiting<T: 'static>(f: impl FnOnce() -> T + 'static) -> JoinHandle<T> {
    let task = withy_runtime::spawn_local(f);
    withy_runtime::yield_now();
    if is_batching() {
        // Its socket calls are made only as the round ends, which is after this task's turn.
        withy_runtime::yield_now();
    }
    assert!(!task.is_finished(), "the task did not wait");
    task
}
