//! Fairness: a task that never has to wait still yields, and so does one whose waits all fail.

use std::time::{Duration, Instant};

use super::cancel::{Cancelled, admit, status, unwinding};
use super::suspend::{give_way, park};
use crate::engine::base::log::warn;
use crate::engine::task::{Ambient, Cause, Slice};
use crate::engine::worker::current;

/// The calls that a task may make in a row, without waiting, before it must yield.
const BUDGET: u16 = 128;
/// How long `checkpoint` lets a task compute before it must yield.
const SLICE: Duration = Duration::from_millis(1);
/// A caller whose waits fail this many times in a row is ignoring them.
const STUBBORN: u16 = 1000;

/// Counts a call that may not have to wait, and says whether that is one too many for this turn.
#[inline]
pub(crate) fn is_spent() -> bool {
    Ambient::with(|ambient| {
        ambient.spent.set(ambient.spent.get().saturating_add(1));
        ambient.spent.get() > BUDGET
    })
}

/// How many calls the caller has made past its budget, or `None` while some is left. Asking spends none.
#[inline]
pub fn calls_past_budget() -> Option<u16> {
    Ambient::with(|ambient| ambient.spent.get()).checked_sub(BUDGET)
}

/// Counts a call that may not have to wait. When the budget is spent it yields, as a wait.
#[inline]
pub fn spend_budget() -> Result<(), Cancelled> {
    #[cold]
    fn yield_or_refuse() -> Result<(), Cancelled> {
        status().map(|_| end_turn()).map_err(refuse)
    }
    if is_spent() { yield_or_refuse() } else { Ok(()) }
}

/// The same, for a call that cannot fail.
#[inline]
pub fn spend_budget_regardless() {
    /// A yield renews the budget. A cancelled caller's stays spent, so that its next call that can fail does.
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

/// Lets the other tasks run, also those whose socket or timer the worker has yet to poll.
pub fn end_turn() {
    current::poll_soon();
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
    let count = Ambient::with(|ambient| {
        ambient.refusals.update(|count| count.saturating_add(1));
        ambient.refusals.get()
    });
    if let Some(task) = (count == STUBBORN).then(current::header).flatten() {
        warn!(
            "{task}, spawned at {}, ignores being cancelled: {count} waits have failed with \
             \"{cancelled}\"; return the error, or wait inside `withy::shield`",
            task.spawned_at
        );
    }
    if count > STUBBORN && !unwinding() {
        park(Cause::Timer.into(), Some(current::now() + Duration::from_millis(1)), true);
    } else {
        give_way();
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
