//! Giving up the worker, with the outcome as C would report it.

use std::io;
use std::time::{Duration, Instant};

use withy_runtime::internal::{self, Backoff, Budget, Direction, Registration};
use withy_runtime::{Cancelled, shield, time};

/// The pauses between looks at what no descriptor announces.
pub(crate) const PAUSES: Backoff = Backoff::USUAL;

/// When a call that may take `limit` from now must end. `None` is never.
pub(crate) fn deadline_after(limit: Option<Duration>) -> Option<Instant> {
    time::now().checked_add(limit?)
}

pub(crate) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline <= time::now())
}

/// The end of the next of `pauses`, or `deadline` if that is sooner.
pub(crate) fn next_look(pauses: &mut Backoff, deadline: Option<Instant>) -> Option<Instant> {
    deadline.into_iter().chain(deadline_after(Some(pauses.next()))).min()
}

/// Waits until `ready` may be ready, or it or one of `others` is closed, or `deadline`. With no `ready`,
/// or one that the poller refuses, it waits for the next of `pauses` at most.
///
/// It fails if the task is cancelled.
pub(crate) fn wait<'a>(
    ready: Option<(&Registration, Direction)>,
    others: impl IntoIterator<Item = &'a Registration> + Clone,
    deadline: Option<Instant>,
    pauses: &mut Backoff,
) -> io::Result<()> {
    if let Some(end) = ready.and_then(|_| deadline_after(internal::reprieve())) {
        let until = Some(deadline.map_or(end, |deadline| deadline.min(end)));
        let waited = shield(|| internal::wait_once(ready, others.clone(), until));
        if waited.is_ok() && time::now() < end {
            return Ok(());
        }
    }
    if ready.is_none() || internal::wait_once(ready, others.clone(), deadline).is_err() {
        internal::wait_once(None, others, next_look(pauses, deadline))?;
    }
    refuse_if_cancelled()
}

/// Whether a call should [`end_turn`] although it need not wait.
///
/// One that `often_waits` does so when the budget is spent. The caller of any other may hold a thread
/// lock, as a logger does for a write, or a connection pool for a non-blocking read. So it goes on until
/// the budget is overdrawn, which only a loop brings about.
pub(crate) fn is_turn_over(often_waits: impl FnOnce() -> bool) -> bool {
    match internal::budget() {
        Budget::Left => false,
        Budget::Spent => often_waits(),
        Budget::Overdrawn => true,
    }
}

/// Yields, and fails if the task is cancelled.
#[cold]
pub(crate) fn end_turn() -> io::Result<()> {
    internal::yield_turn();
    refuse_if_cancelled()
}

/// Spends budget, for a call that uses no descriptor and seldom waits.
pub(crate) fn be_fair() -> io::Result<()> {
    internal::count_call();
    if is_turn_over(|| false) { end_turn() } else { Ok(()) }
}

/// A cancelled task gets `ECANCELED` or `ETIMEDOUT`, and never `EINTR`, which callers retry. One that
/// retries all the same gets them more and more slowly.
fn refuse_if_cancelled() -> io::Result<()> {
    internal::refuse_if_cancelled().map_err(to_errno)
}

/// Treats a cancel in an error of the runtime's as [`refuse_if_cancelled`] does.
pub(crate) fn cancel_to_errno(error: io::Error) -> io::Error {
    match Cancelled::from_io(&error) {
        Some(why) => refuse_if_cancelled().err().unwrap_or_else(|| to_errno(why)),
        None => error,
    }
}

fn to_errno(why: Cancelled) -> io::Error {
    io::Error::from_raw_os_error(if why.is_timeout() { libc::ETIMEDOUT } else { libc::ECANCELED })
}
