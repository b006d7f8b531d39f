//! Reaching a runtime from any thread.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use crate::engine::monitor::{Dump, Metrics};
use crate::engine::spawn::join::JoinHandle;
use crate::engine::spawn::{self, Options, Place, runtime_has_ended};
use crate::engine::timeline::Timeline;
use crate::engine::wait::Cancelled;
use crate::engine::worker::{Shared, current};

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
pub struct Handle(Weak<Shared>);

impl Handle {
    /// The caller's runtime, or `None` on a plain thread.
    pub fn current() -> Option<Handle> {
        current::shared().map(|runtime| Self(Arc::downgrade(&runtime)))
    }

    /// Starts a task in the runtime, as [`spawn`](crate::spawn) does.
    ///
    /// It fails if the runtime has ended, or if no stack can be mapped. For a thread that is not the
    /// runtime's own, it has ended once the root has, and every task and pool job from before that.
    #[track_caller]
    pub fn spawn<F, T>(&self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let is_open = |runtime: &Arc<Shared>| {
            let is_own_task =
                current::is_task() && !current::is_in_runtime_other_than(Some(runtime));
            is_own_task || runtime.pool.has_this_thread() || runtime.shutdown.admits_outsiders()
        };
        let runtime = self.0.upgrade().filter(is_open).ok_or_else(runtime_has_ended)?;
        #[allow(unsafe_code)]
        // SAFETY: it borrows nothing, and is `Send`.
        unsafe {
            spawn::start(Options::new(), Place::Runtime(&runtime), f)
        }
    }

    /// Counts what the runtime holds and has done. It is cheap, and waits for no worker.
    ///
    /// Once the runtime has ended, every count is zero.
    pub fn metrics(&self) -> Metrics {
        self.0.upgrade().map(|runtime| Metrics::collect(&runtime)).unwrap_or_default()
    }

    /// Lists every task: what it waits for, for how long, and its backtrace.
    ///
    /// Each worker pauses between two rounds to trace its tasks. One that is stuck is given up on after
    /// a moment, and only the task that holds it has a backtrace. On Linux, a task that is running gives
    /// its backtrace in a handler of SIGURG, unless the program handles that signal itself.
    ///
    /// ```
    /// withy::run(|| println!("{}", withy::Handle::current().unwrap().dump()));
    /// ```
    pub fn dump(&self) -> Dump {
        self.0.upgrade().map(|runtime| Dump::collect(&runtime)).unwrap_or_default()
    }

    /// Records what every worker does for this long. It fails if the caller is cancelled first.
    ///
    /// A timeline holds 500,000 turns at most, in about 40 MB, and counts the rest as dropped. Ask from a
    /// plain thread if a worker may be stuck.
    ///
    /// ```
    /// # use std::time::Duration;
    /// withy::run(|| {
    ///     let timeline = withy::Handle::current().unwrap().record(Duration::from_millis(5))?;
    ///     timeline.write_json(std::io::sink())
    /// })?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn record(&self, time: Duration) -> Result<Timeline, Cancelled> {
        let Some(runtime) = self.0.upgrade() else { return Ok(Timeline::default()) };
        Timeline::record(&runtime, || crate::sleep(time))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
