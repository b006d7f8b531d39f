//! For `withy-net` and `withy-http`: the budget, batches, and where a server's tasks start.

use std::io;
use std::panic::Location;

use crate::engine::batch;
use crate::engine::spawn::{Builder, Options};
use crate::engine::sys::{BorrowedFd, Sock, Transfer};
use crate::engine::task::Origin;
pub use crate::engine::wait::{spend_budget, spend_budget_regardless};
use crate::{Scope, ScopedJoinHandle};

/// A `recv` with `MSG_DONTWAIT`, in the worker's batch. It gives `None` if the caller must make the call itself.
#[inline(always)]
pub fn recv_in_batch(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> Option<io::Result<usize>> {
    batch::join(Transfer::recv(Sock::of(socket), buffer))
}

/// The same for a `send`, which also has `MSG_NOSIGNAL`.
#[inline(always)]
pub fn send_in_batch(socket: BorrowedFd<'_>, bytes: &[u8]) -> Option<io::Result<usize>> {
    batch::join(Transfer::send(Sock::of(socket), bytes))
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
    scope.spawn_with(Options { spawned_at: Origin::At(location), ..builder.options() }, f)
}
