//! Telling whether the caller is cancelled.

use std::task::Waker;
use std::time::Instant;
use std::{iter, thread};

use super::error::Cancelled;
use crate::engine::base::earlier;
use crate::engine::task::{Ambient, Shield};
use crate::engine::thread_state::unwinding;
use crate::engine::wait::suspend::nudger;
use crate::engine::wake::Reason;
use crate::engine::worker::current;

/// Fails if the caller is cancelled, and otherwise gives the nearest deadline of its regions.
#[inline]
pub(crate) fn status() -> Result<Option<Instant>, Cancelled> {
    check(None, None)
}

/// The same, as if the time were `now`.
pub(crate) fn status_at(now: Instant) -> Result<Option<Instant>, Cancelled> {
    check(None, Some(now))
}

/// Lets a wait begin, and gives the deadline that it must keep. From here on, a cancel nudges the caller.
#[inline(always)]
pub(crate) fn admit() -> Result<Option<Instant>, Cancelled> {
    if is_plainly_admitted() { Ok(None) } else { check(Some(nudger), None) }
}

/// The usual case of `admit`: a task with no deadline, which has waited in its present regions before,
/// and is not cancelled.
#[inline(always)]
fn is_plainly_admitted() -> bool {
    Ambient::with(
        #[inline(always)]
        |ambient| {
            ambient.watches_header.get()
                && ambient.regions.is_clear()
                && ambient.header().is_some_and(|header| !header.cancelled.is_set())
                && !thread::panicking()
        },
    )
}

/// The nearest deadline of the caller's regions, even if it has passed or the caller is cancelled.
#[allow(unsafe_code)]
pub(crate) fn nearest_deadline() -> Option<Instant> {
    let is_exposed = |ambient: &Ambient| ambient.regions.view().shield == Shield::None;
    Ambient::with(|own| {
        // SAFETY: nothing here runs a user's code.
        iter::successors(Some(own), |it| unsafe { it.resumer() }.filter(|_| is_exposed(it)))
            .filter_map(|ambient| ambient.regions.view().deadline)
            .min()
    })
}

/// Whether the caller is unwinding. `thread::panicking` may be speaking of another task.
#[inline]
pub(crate) fn unwinding() -> bool {
    thread::panicking() && current::task_id().is_none_or(unwinding::is_likely)
}

/// A cancel counts before a deadline, so that code which retries after a timeout still stops. Of several
/// cancels, the outermost gives the reason.
#[allow(unsafe_code)]
fn check(
    nudger: Option<fn() -> Waker>,
    now: Option<Instant>,
) -> Result<Option<Instant>, Cancelled> {
    Ambient::with(|own| {
        // SAFETY: nothing here runs a user's code.
        let outwards = || iter::successors(Some(own), |ambient| unsafe { ambient.resumer() });
        if thread::panicking()
            && current::task_id().is_some_and(unwinding::is_certain)
            && outwards().all(|ambient| ambient.regions.view().shield != Shield::DuringUnwind)
        {
            return Err(Cancelled(Reason::Unwinding));
        }
        let (mut reason, mut nearest) = (None, None);
        for ambient in outwards() {
            reason = ambient.regions.reason(nudger).or(reason);
            nearest = earlier(nearest, ambient.regions.view().deadline);
            if ambient.regions.view().shield != Shield::None {
                break;
            } else if let Some(header) = ambient.header() {
                if let Some(nudger) = nudger.filter(|_| !ambient.watches_header.replace(true)) {
                    let _ = header.cancelled.watch(nudger());
                }
                reason = header.cancelled.reason().or(reason);
            } else if ambient.is_dropped.get() {
                reason = Some(Reason::GeneratorDropped);
            }
        }
        match (reason, nearest) {
            (Some(reason), _) => Err(Cancelled(reason)),
            (None, Some(deadline)) if deadline <= now.unwrap_or_else(current::now) => {
                Err(Cancelled(Reason::Deadline))
            }
            (None, _) => Ok(nearest),
        }
    })
}
