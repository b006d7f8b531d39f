//! Fairness: a task that never has to wait still yields, and so does one whose waits all fail.

use std::time::{Duration, Instant};

use log::warn;

use super::cancel::{Cancelled, admit, status, unwinding};
use super::suspend::{give_way, park};
use crate::engine::task::{Ambient, Cause, Slice};
use crate::engine::worker::current;

/// The calls that a task may make in a row, without waiting, before it must yield.
const BUDGET: u16 = 128;
/// The same for a library's calls that do not expect to be suspended: so many are surely a loop.
const OVERDRAFT: u16 = 4096;
/// How long `checkpoint` lets a task compute before it must yield.
const SLICE: Duration = Duration::from_millis(1);
/// A caller whose waits fail this many times in a row is ignoring them.
const STUBBORN: u16 = 1000;
const STUBBORN_LIBRARY: u16 = 20;

/// Counts a call that may not have to wait, and says whether that is one too many for this turn.
#[inline]
pub(crate) fn is_spent() -> bool {
    Ambient::with(|ambient| {
        ambient.spent.set(ambient.spent.get().saturating_add(1));
        ambient.spent.get() > BUDGET
    })
}

/// What is left of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// The task may go on.
    Left,
    /// It should yield at its next call that could have waited.
    Spent,
    /// It should yield even at a call that seldom or never waits.
    Overdrawn,
}

/// The caller's budget. Asking spends none.
#[inline]
pub fn budget() -> Budget {
    match Ambient::with(|ambient| ambient.spent.get()) {
        ..BUDGET => Budget::Left,
        BUDGET..OVERDRAFT => Budget::Spent,
        OVERDRAFT.. => Budget::Overdrawn,
    }
}

/// Counts a call that may not have to wait. When the budget is spent it yields, as a wait.
#[inline]
pub(crate) fn spend_budget() -> Result<(), Cancelled> {
    #[cold]
    fn yield_or_refuse() -> Result<(), Cancelled> {
        status().map(|_| end_turn()).map_err(refuse)
    }
    if is_spent() { yield_or_refuse() } else { Ok(()) }
}

/// The same, for a call that cannot fail.
#[inline]
pub(crate) fn spend_budget_regardless() {
    /// A cancelled caller's budget stays spent, or a loop whose budget always ends here would never fail.
    #[cold]
    fn yield_regardless() {
        end_turn();
        if status().is_err() {
            Ambient::with(|ambient| ambient.spent.set(BUDGET));
        }
    }
    if is_spent() {
        yield_regardless();
    }
}

/// Gives way to sockets and timers too, which the worker may not have looked at for a while.
fn end_turn() {
    current::look_soon();
    give_way();
}

#[inline(always)]
pub(crate) fn admit_or_refuse() -> Result<Option<Instant>, Cancelled> {
    admit().map_err(refuse)
}

/// Fails a wait that `admit` turned down. It yields, so code that ignores the error starves nobody, and
/// in the end it sleeps, so such code does not spin either.
#[cold]
pub(crate) fn refuse(cancelled: Cancelled) -> Cancelled {
    fail_after_pause(cancelled, STUBBORN, |count| {
        (count > STUBBORN).then_some(Duration::from_millis(1))
    })
}

/// The same for a library's call. A library takes the error for its server's, and may connect anew at
/// each retry. So the pauses start soon, and grow to a fifth of a second.
#[cold]
pub(crate) fn refuse_library(cancelled: Cancelled) -> Cancelled {
    let pause =
        |count: u16| Some(Duration::from_millis(200.min(4 << count.checked_sub(5)?.min(6))));
    fail_after_pause(cancelled, STUBBORN_LIBRARY, pause)
}

/// Says how long a library's call may wait although it is cancelled, if at all.
///
/// Some libraries retry for as long as it takes: a pool that checks each connection finds a new one after
/// each pause. So of the waits that follow a run of failures, a few are let through. Then the failures go
/// on, and reach the library's caller.
pub(crate) fn reprieve_library() -> Option<Duration> {
    const LET_THROUGH: u16 = 7;
    let is_due = |count| count % (STUBBORN_LIBRARY + LET_THROUGH) >= STUBBORN_LIBRARY;
    if !is_due(Ambient::with(|it| it.refusals.get())) || status().is_ok() {
        return None;
    }
    Ambient::with(|it| it.refusals.update(|count| count.saturating_add(1)));
    Some(Duration::from_millis(200))
}

/// `pause` is given the count of failures in a row, and the log is told when that is `warn_at`.
fn fail_after_pause(
    cancelled: Cancelled,
    warn_at: u16,
    pause: fn(u16) -> Option<Duration>,
) -> Cancelled {
    let count =
        Ambient::with(|it| (it.refusals.update(|n| n.saturating_add(1)), it.refusals.get()).1);
    if let Some(task) = (count == warn_at).then(current::header).flatten() {
        warn!(
            "{task}, spawned at {}, ignores being cancelled: {count} waits have failed with \
             \"{cancelled}\"; return the error, or wait inside `withy::shield`",
            task.spawned_at
        );
    }
    match pause(count).filter(|_| !unwinding()) {
        Some(pause) => park(Cause::Timer.into(), Some(current::now() + pause), true),
        None => give_way(),
    }
    cancelled
}

/// For long loops: fails if the caller is cancelled, and yields if it has had its share of the worker.
///
/// ```
/// use std::time::Duration;
///
/// let count = || (0_u64..).try_for_each(|_| withy::checkpoint());
/// let counted = withy::run(|| withy::with_timeout(Duration::from_millis(5), count));
/// assert!(counted.unwrap_err().is_timeout());
/// ```
pub fn checkpoint() -> Result<(), Cancelled> {
    if current::is_task() && (is_spent() | has_used_slice()) {
        end_turn();
    }
    status().map(drop).map_err(refuse)
}

fn has_used_slice() -> bool {
    Ambient::with(|Ambient { slice, .. }| {
        match slice.get() {
            Slice::Unused => slice.set(Slice::Begun),
            Slice::Begun => slice.set(Slice::EndsAt(Instant::now() + SLICE)),
            Slice::EndsAt(end) => return Instant::now() > end,
        }
        false
    })
}
