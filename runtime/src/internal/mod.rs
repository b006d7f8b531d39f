//! What withy's other crates share, and need of this one beyond its public API.
//!
//! None of it is for programs: it may change in any release, so those crates pin this one's version.

mod batch;
mod child;
mod descriptor;
mod interpose;
mod lookup;

use std::io;
use std::panic::Location;

pub use self::batch::{batch_every_call, recv_in_batch, send_in_batch};
pub use self::child::wait_for_child;
pub use self::descriptor::{closing, has_entry, register, wait_once};
pub use self::descriptor::{linger, stop_lingering, wait_resumed};
pub use self::interpose::*;
pub use self::lookup::look_up;
pub use crate::engine::base::{Backoff, log};
pub use crate::engine::driver::Registration;
use crate::engine::spawn::{Builder, Options};
pub use crate::engine::sys::{Direction, pidfd};
pub use crate::engine::task::unpatched;
pub use crate::io::green::{closed, retire};
pub use crate::io::poll::{poll_read, poll_send};
use crate::{Cancelled, Scope, ScopedJoinHandle};

/// Counts a call that may not have to wait. When the task's budget is spent, this is a wait: it
/// yields, and fails if the caller is cancelled.
#[inline]
pub fn spend_budget() -> Result<(), Cancelled> {
    crate::engine::wait::spend_budget()
}

/// The same, for a call that a cancel must not fail.
#[inline]
pub fn spend_budget_regardless() {
    crate::engine::wait::spend_budget_regardless();
}

/// The index of the caller's worker, even while the caller is away from it. On a plain thread it is 0.
pub fn worker_index() -> usize {
    crate::engine::worker::current::worker_index().unwrap_or(0)
}

/// [`Builder::spawn_scoped`], on that worker of the caller's runtime. Unless it is the caller's own, the task
/// is stolen if it cannot start there soon.
#[track_caller]
pub fn spawn_scoped_on<'scope, T: Send + 'scope>(
    builder: Builder,
    worker: usize,
    scope: &'scope Scope<'scope, '_>,
    f: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    scope.spawn_on(worker, builder.options(), f)
}

/// [`Builder::spawn_scoped`], for a task that logs and dumps should say was spawned at `location`.
pub fn spawn_scoped_at<'scope, T: Send + 'scope>(
    builder: Builder,
    location: &'static Location<'static>,
    scope: &'scope Scope<'scope, '_>,
    f: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    scope.spawn_with(Options { spawned_at: location, ..builder.options() }, f)
}

/// For tests: a worker waits for the end of each turn of a virtual thread, however long and on whatever thread.
pub fn in_order(mut runtime: crate::Runtime) -> crate::Runtime {
    runtime.in_order = true;
    runtime
}
