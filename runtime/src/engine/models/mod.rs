//! loom models of the wake-ups that cross threads. `.ci/run loom` runs them.
//!
//! They run the real code, with real workers and real switches of stack, on the system that
//! `sys/model.rs` describes. A lost wake-up shows as a deadlock, and a missing ordering as a race on a
//! [`Data`].
//!
//! Left to the tests with real threads are `base::Mutex`, for which loom's stands in, the events of
//! sockets, and the watchdog's loop of timed parks.

mod channels;
mod descriptors;
mod locks;
mod tasks;
mod virtual_threads;
mod wake;
mod workers;

use std::io::{self, Write};
use std::sync::{Arc, Once};
use std::{panic, process};

use loom::cell::Cell;
use loom::thread::{JoinHandle, spawn};

use crate::engine::{monitor, sys};
use crate::{CancelToken, Runtime};

/// Plain memory: loom fails the model if the protocol does not order two accesses to it.
type Data = Cell<u8>;

/// Runs `scenario` in every interleaving with at most that many pre-emptions.
fn check(preemptions: usize, scenario: impl Fn() + Send + Sync + 'static) {
    static SET_HOOK: Once = Once::new();
    SET_HOOK.call_once(|| {
        // Once a model has failed, the destructors and withy's own hook would only fail again.
        monitor::name_tasks_in_panics();
        panic::set_hook(Box::new(|panic| {
            let _ = writeln!(io::stderr(), "{:?} {panic}", std::thread::current().name());
            process::abort();
        }));
    });
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        sys::model::boot();
        scenario();
    });
}

/// The settings of a runtime that has no watchdog.
fn runtime(workers: usize) -> Runtime {
    Runtime::new().workers(workers).stall_warning(None)
}

/// Runs `f` on another thread, with a share of `shared`.
fn spawn_with<S: 'static, T: 'static>(
    shared: &Arc<S>,
    f: impl FnOnce(&S) -> T + 'static,
) -> JoinHandle<T> {
    let shared = Arc::clone(shared);
    spawn(move || f(&shared))
}

/// Runs `f` on another thread, in a region that the token cancels.
fn spawn_cancellable<T: 'static>(f: impl FnOnce() -> T + 'static) -> (CancelToken, JoinHandle<T>) {
    let token = CancelToken::new();
    (token.clone(), spawn(move || token.run(f)))
}
