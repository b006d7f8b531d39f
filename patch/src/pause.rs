//! Giving up the worker: to wait, or because the task has had its turn.

use std::io;
use std::time::{Duration, Instant};

use withy_runtime::internal::{self, Backoff, Direction, Registration};
use withy_runtime::time;

use crate::cancel::{fail_if_cancelled, with_grace};

/// The pauses between looks at what no descriptor announces.
pub(crate) const PAUSES: Backoff = Backoff::USUAL;
/// How many calls past its budget a task may make that do not expect to be suspended. So many are a loop.
const OVERDRAFT: u16 = 4000;

/// A socket is *kept armed*: it stays in the poller after a receive. The next receive then waits *on trust*, which
/// is to say that it assumes the socket is still armed and has no short timeout. After this long it checks
/// both, so a change that no hook has seen delays a call by this much at most.
pub(crate) const ON_TRUST: Duration = Duration::from_millis(20);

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
/// It fails if the task is cancelled, and has no grace left.
pub(crate) fn wait<'a>(
    ready: Option<(&Registration, Direction)>,
    others: impl IntoIterator<Item = &'a Registration> + Clone,
    deadline: Option<Instant>,
    pauses: &mut Backoff,
) -> io::Result<()> {
    with_grace(|| {
        if ready.is_none() || internal::wait_once(ready, others.clone(), deadline).is_err() {
            internal::wait_once(None, others, next_look(pauses, deadline))?;
        }
        fail_if_cancelled()
    })
}

/// Waits for input on a socket that is kept armed, and fails as [`wait`] does.
pub(crate) fn wait_on_trust(socket: &Registration, until: Instant) -> io::Result<()> {
    with_grace(|| {
        internal::wait_resumed(socket, until);
        fail_if_cancelled()
    })
}

/// Whether a call should [`end_turn`] although it need not wait.
///
/// One that `often_waits` does so when the budget is spent. The caller of any other may hold a thread
/// lock, as a logger does for a write, or a connection pool for a non-blocking read. So it goes on until
/// the budget is overdrawn, which only a loop brings about.
pub(crate) fn is_turn_over(often_waits: impl FnOnce() -> bool) -> bool {
    internal::calls_past_budget().is_some_and(|calls| calls >= OVERDRAFT || often_waits())
}

/// Yields, and fails as [`wait`] does.
#[cold]
pub(crate) fn end_turn() -> io::Result<()> {
    with_grace(|| {
        internal::end_turn();
        fail_if_cancelled()
    })
}

/// Spends budget, for a call that uses no descriptor and seldom waits.
pub(crate) fn be_fair() -> io::Result<()> {
    internal::count_call();
    if is_turn_over(|| false) { end_turn() } else { Ok(()) }
}
