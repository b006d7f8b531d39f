//! Entering regions, and telling whether they are cancelled.

use std::marker::PhantomData;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::Cancelled;
use crate::scheduler::{Caller, Latch, Reason, Region, earlier};

/// Runs `f`, in which every wait fails once `time` has passed.
///
/// It returns whatever `f` does, so the timeout shows as the error of the call that was waiting. Code
/// that does not wait is not interrupted.
///
/// ```
/// use std::time::Duration;
///
/// let slept = withy::with_timeout(Duration::from_millis(5), || withy::sleep(Duration::MAX));
/// assert!(slept.unwrap_err().is_timeout());
/// ```
pub fn with_timeout<T>(time: Duration, f: impl FnOnce() -> T) -> T {
    match Caller::with(|caller| caller.now()).checked_add(time) {
        Some(deadline) => with_deadline(deadline, f),
        None => f(),
    }
}

/// Runs `f`, in which every wait fails from `deadline` on. See [`with_timeout`].
pub fn with_deadline<T>(deadline: Instant, f: impl FnOnce() -> T) -> T {
    let _inside = Entered::new(Region::Deadline(deadline));
    f()
}

/// Runs `f` as if nothing around it were cancelled: for clean-up that must happen.
///
/// Timeouts and tokens inside `f` still work, and it is wise to have one. In a destructor that runs
/// during a panic, waits fail unless they are in a `shield`.
///
/// ```
/// use std::time::Duration;
///
/// withy::with_timeout(Duration::ZERO, || {
///     assert!(withy::is_cancelled());
///     withy::shield(|| withy::sleep(Duration::from_millis(1))).unwrap();
/// });
/// ```
pub fn shield<T>(f: impl FnOnce() -> T) -> T {
    let _inside = Entered::new(Region::Shield { during_unwind: super::unwinding() });
    f()
}

/// Whether a wait would fail here. It never yields; [`checkpoint`](crate::checkpoint) does.
pub fn is_cancelled() -> bool {
    Caller::with(|caller| status(caller, || caller.now()).is_err())
}

/// The caller is in a region for as long as this lives.
pub(crate) struct Entered(PhantomData<*const ()>);

impl Entered {
    #[inline]
    pub(crate) fn new(region: Region) -> Self {
        Caller::with(|caller| caller.context().regions_mut().push(region));
        Self(PhantomData)
    }

    /// Enters the region of `latch`. If the caller has just left it, that takes no atomic operation.
    #[inline(always)]
    pub(crate) fn latch(latch: &Arc<Latch>) -> Self {
        Caller::with(|caller| {
            let context = caller.context();
            let is_same = |left: &Region| matches!(left, Region::Latch { latch: it, .. } if Arc::ptr_eq(it, latch));
            let region = context.last_left.take().filter(is_same);
            let region =
                region.unwrap_or_else(|| Region::Latch { latch: latch.clone(), watch: None });
            context.regions_mut().push(region);
        });
        Self(PhantomData)
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        // In a generator, this may be another caller than the one that entered.
        Caller::with(|caller| {
            let context = caller.context();
            let left = context.regions_mut().pop();
            if let (Caller::Task(..), Some(Region::Latch { watch: Some(_), .. })) = (caller, &left)
            {
                context.last_left.set(left);
            }
            if context.refusals.get() > 0 && status(caller, || caller.now()).is_ok() {
                context.refusals.set(0);
            }
        });
    }
}

/// Where the regions that a shield does not hide begin, if there is a shield.
#[inline]
pub(super) fn after_shield(regions: &[Region]) -> Option<usize> {
    regions.iter().rposition(|region| matches!(region, Region::Shield { .. })).map(|at| at + 1)
}

/// Fails if the caller is cancelled at the time `now`, and otherwise gives its nearest deadline.
///
/// A cancel counts before a deadline, so that code which retries after a timeout still stops.
#[inline(always)]
pub(crate) fn status(
    caller: Caller<'_>,
    now: impl FnOnce() -> Instant,
) -> Result<Option<Instant>, Cancelled> {
    let regions = caller.context().regions();
    // The usual case, apart so that it inlines.
    if let Caller::Task(_, task) = caller
        && regions.is_empty()
        && !task.header().cancelled.is_set()
        && !thread::panicking()
    {
        return Ok(None);
    }
    status_in(caller, &regions, now)
}

fn status_in(
    caller: Caller<'_>,
    regions: &[Region],
    now: impl FnOnce() -> Instant,
) -> Result<Option<Instant>, Cancelled> {
    let visible = after_shield(regions);
    if let Caller::Task(worker, task) = caller {
        let shields = |region: &Region| matches!(region, Region::Shield { during_unwind: true });
        if worker.is_unwinding(task) && !regions.iter().any(shields) {
            return Err(Cancelled(Reason::Unwinding));
        }
        if let (None, Some(reason)) = (visible, task.header().cancelled.reason()) {
            return Err(Cancelled(reason));
        }
    }
    let mut nearest = None;
    for region in &regions[visible.unwrap_or(0)..] {
        match region {
            Region::Deadline(deadline) => nearest = earlier(nearest, Some(*deadline)),
            Region::Latch { latch, .. } => {
                latch.reason().map_or(Ok(()), |why| Err(Cancelled(why)))?
            }
            Region::Generator { dropped: true } => return Err(Cancelled(Reason::GeneratorDropped)),
            Region::Generator { .. } | Region::Shield { .. } => {}
        }
    }
    match nearest {
        Some(deadline) if deadline <= now() => Err(Cancelled(Reason::Deadline)),
        _ => Ok(nearest),
    }
}
