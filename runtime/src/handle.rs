//! Reaching a runtime from any thread.

use std::sync::{Arc, Weak};
use std::{fmt, io};

use crate::diagnostics::{Dump, Metrics};
use crate::pool::Pool;
use crate::task::Builder;
use crate::task::join::JoinHandle;
use crate::task::spawn::{Place, runtime_has_ended};

/// A way into a runtime, for any thread. It does not keep the runtime running.
///
/// ```
/// withy::run(|| {
///     let handle = withy::Handle::current().unwrap();
///     let sum = withy::unblock(|| handle.spawn(|| 1 + 2).unwrap().join());
///     assert_eq!(sum.unwrap(), 3);
/// });
/// ```
#[derive(Clone)]
pub struct Handle(Weak<Pool>);

impl Handle {
    /// The caller's runtime, or `None` on a plain thread.
    pub fn current() -> Option<Handle> {
        Pool::current().map(|pool| Self(Arc::downgrade(&pool)))
    }

    /// Starts a task in the runtime, as [`spawn`](crate::spawn) does.
    ///
    /// It fails if the runtime has ended, or if no stack can be mapped.
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let pool = self.0.upgrade().ok_or_else(runtime_has_ended)?;
        Builder::new().spawn_at(Place::Runtime(pool.team()), f)
    }

    /// Counts what the runtime holds and has done. It is cheap, and waits for no worker.
    ///
    /// Once the runtime has ended, every count is zero.
    pub fn metrics(&self) -> Metrics {
        self.0.upgrade().map(|pool| Metrics::collect(&pool)).unwrap_or_default()
    }

    /// Lists every task: what it waits for, for how long, and its backtrace.
    ///
    /// Each worker pauses between two rounds to trace its tasks. One that is stuck is given up on after
    /// a moment, and its tasks are listed without backtraces.
    ///
    /// ```
    /// withy::run(|| println!("{}", withy::Handle::current().unwrap().dump()));
    /// ```
    pub fn dump(&self) -> Dump {
        self.0.upgrade().map(|pool| Dump::collect(pool.team())).unwrap_or_default()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
