//! The rules that every wait follows: it fails in a cancelled region, and it spends budget.

use std::cell::Cell;
use std::time::{Duration, Instant};

use log::warn;

use super::Cancelled;
use super::region::{after_shield, status};
use crate::scheduler::{Caller, Latch, Reason, Region, Waiting, Watcher};

/// The calls that a task may make in a row, without waiting, before it must yield.
const BUDGET: u8 = 128;
/// How long `checkpoint` lets a task compute before it must yield.
const SLICE: Duration = Duration::from_millis(1);
/// A task whose waits fail this many times in a row is ignoring them.
const STUBBORN: u16 = 1000;

/// Lets a wait begin, and gives the nearest deadline of the caller's regions, which the wait must keep.
/// From here on, a cancel nudges the caller. So may one that another thread has made already, so the
/// wait must be one that a nudge ends, and ask again afterwards.
#[inline(always)]
pub(crate) fn admit(caller: Caller<'_>) -> Result<Option<Instant>, Cancelled> {
    if caller.context().all_clear.get() && !std::thread::panicking() {
        return Ok(None);
    }
    watch_and_check(caller)
}

#[inline(never)]
fn watch_and_check(caller: Caller<'_>) -> Result<Option<Instant>, Cancelled> {
    // A region that the caller has left must not end this wait.
    caller.context().last_left.set(None);
    let unwatched = matches!(caller, Caller::Task(_, task) if !task.watches_cancel.get());
    if unwatched || !caller.context().regions().is_empty() {
        watch_regions(caller);
    }
    let deadline = status(caller, || caller.now())?;
    // A cancel from another thread may be in the mail by now. Its nudge then ends the wait.
    caller.context().all_clear.set(deadline.is_none() && matches!(caller, Caller::Task(..)));
    Ok(deadline)
}

/// A latch that is set already needs no watching, since `status` comes next.
fn watch_regions(caller: Caller<'_>) {
    let watch_latch = |latch: &Latch| latch.watch(Watcher::Sleeper(caller.sleeper())).ok();
    if let Caller::Task(_, task) = caller
        && !task.watches_cancel.replace(true)
    {
        watch_latch(&task.header().cancelled);
    }
    let mut regions = caller.context().regions_mut();
    let visible = after_shield(&regions).unwrap_or(0);
    for region in &mut regions[visible..] {
        if let Region::Latch { latch, watch: watch @ None } = region {
            *watch = watch_latch(latch);
        }
    }
}

#[inline(always)]
pub(crate) fn admit_or_refuse(caller: Caller<'_>) -> Result<Option<Instant>, Cancelled> {
    admit(caller).map_err(|cancelled| refuse(caller, cancelled))
}

/// Fails a wait that `admit` turned down. It yields, so code that ignores the error starves nobody.
#[cold]
pub(crate) fn refuse(caller: Caller<'_>, cancelled: Cancelled) -> Cancelled {
    let refusals = &caller.context().refusals;
    refusals.set(refusals.get().saturating_add(1));
    if let (STUBBORN, Caller::Task(_, task)) = (refusals.get(), caller) {
        let (header, place) = (task.header(), task.header().spawned_at);
        warn!(
            "{header}, spawned at {place}, ignores being cancelled: {STUBBORN} waits have failed with \
             \"{cancelled}\"; return the error, or wait inside `withy::shield`"
        );
    }
    caller.give_way();
    cancelled
}

/// Counts a call that may not have to wait. When the budget is spent it yields, as a wait.
#[inline(always)]
pub(crate) fn spend_budget() -> Result<(), Cancelled> {
    Caller::with(|caller| if is_spent(caller) { end_turn(caller) } else { Ok(()) })
}

/// The same, for a call that cannot fail.
#[inline(always)]
pub(crate) fn spend_budget_regardless() {
    Caller::with(|caller| {
        if is_spent(caller) {
            end_turn_regardless(caller);
        }
    });
}

/// A cancelled caller's budget stays spent, or a loop whose budget always ends here would never fail.
#[cold]
fn end_turn_regardless(caller: Caller<'_>) {
    caller.give_way_after_long_turn();
    if status(caller, || caller.now()).is_err() {
        caller.context().spent.set(BUDGET);
    }
}

#[inline(always)]
fn is_spent(caller: Caller<'_>) -> bool {
    let spent = &caller.context().spent;
    spent.set(spent.get() + 1);
    spent.get() > BUDGET
}

#[cold]
fn end_turn(caller: Caller<'_>) -> Result<(), Cancelled> {
    match status(caller, || caller.now()) {
        Ok(_) => {
            caller.give_way_after_long_turn();
            Ok(())
        }
        Err(cancelled) => Err(refuse(caller, cancelled)),
    }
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
    thread_local! {
        /// The turn of this worker's last checkpoint, and when its slice ends. That is set at the
        /// second checkpoint, so that one for each request reads no clock.
        static LAST: Cell<(u64, Option<Instant>)> = const { Cell::new((0, None)) };
    }
    Caller::with(|caller| {
        if let Caller::Task(worker, _) = caller {
            let (turn, slice_end) = LAST.get();
            let now = (turn == worker.turn()).then(Instant::now);
            let slice_end = now.map(|now| slice_end.unwrap_or(now + SLICE));
            LAST.set((worker.turn(), slice_end));
            if is_spent(caller) || now > slice_end {
                caller.give_way_after_long_turn();
            }
        }
        status(caller, || caller.now()).map(drop).map_err(|cancelled| refuse(caller, cancelled))
    })
}

/// Whether the caller is unwinding. `thread::panicking` may be speaking of another task.
#[inline]
pub(crate) fn unwinding() -> bool {
    std::thread::panicking() && Caller::with(|caller| caller.is_unwinding())
}

/// Waits until `latch` is set.
#[inline]
pub(crate) fn wait_for_latch(latch: &Latch, waiting: Waiting) -> Result<(), Cancelled> {
    wait_while_unset(latch, |caller| {
        let deadline = admit_or_refuse(caller)?;
        caller.park(waiting, deadline);
        Ok(())
    })
}

/// Waits until `latch` is set, whatever is cancelled.
pub(crate) fn wait_for_latch_regardless(latch: &Latch, waiting: Waiting) {
    let _ = wait_while_unset(latch, |caller| {
        caller.park(waiting, None);
        Ok(())
    });
}

#[inline(always)]
fn wait_while_unset(
    latch: &Latch,
    wait: impl Fn(Caller<'_>) -> Result<(), Cancelled>,
) -> Result<(), Cancelled> {
    if latch.is_set() {
        return Ok(());
    }
    Caller::with(|caller| {
        let watched: Result<_, Reason> = latch.watch(Watcher::Sleeper(caller.sleeper()));
        let Ok(ticket) = watched else { return Ok(()) };
        loop {
            let waited = wait(caller);
            if latch.is_set() {
                return Ok(());
            }
            waited.inspect_err(|_| latch.unwatch(ticket))?;
        }
    })
}
