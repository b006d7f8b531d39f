//! What withy's other crates share, and need of this one beyond its public API.
//!
//! None of it is for programs: it may change in any release, so those crates pin this one's version.

mod backoff;
mod child;
mod lookup;

use std::io;
use std::panic::Location;

pub use self::backoff::Backoff;
pub use self::child::{pidfd, wait_for_child};
pub use self::lookup::look_up;
use crate::task::Builder;
use crate::{Cancelled, Scope, ScopedJoinHandle};

/// Counts a call that may not have to wait. When the task's budget is spent, this is a wait: it
/// yields, and fails if the caller is cancelled.
#[inline]
pub fn spend_budget() -> Result<(), Cancelled> {
    crate::cancel::spend_budget()
}

/// The same, for a call that a cancel must not fail.
#[inline]
pub fn spend_budget_regardless() {
    crate::cancel::spend_budget_regardless();
}

/// [`Scope::spawn_local`], which gives an error if no stack can be mapped.
#[track_caller]
pub fn spawn_scoped_local<'scope, T: 'scope>(
    builder: Builder,
    scope: &'scope Scope<'scope, '_>,
    f: impl FnOnce() -> T + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    builder.spawn_scoped_local(scope, f)
}

/// [`Builder::spawn_scoped`], for a task that logs and dumps should say was spawned at `location`.
pub fn spawn_scoped_at<'scope, T: Send + 'scope>(
    builder: Builder,
    location: &'static Location<'static>,
    scope: &'scope Scope<'scope, '_>,
    f: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    builder.spawn_scoped_for(location, scope, f)
}
