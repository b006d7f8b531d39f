//! Entering and leaving regions.

use std::marker::PhantomData;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::check::{status, unwinding};
use crate::engine::task::{Ambient, Regions, Shield, View};
use crate::engine::wake::Latch;
use crate::engine::worker::current;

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
    match current::now().checked_add(time) {
        Some(deadline) => with_deadline(deadline, f),
        None => f(),
    }
}

/// Runs `f`, in which every wait fails from `deadline` on. See [`with_timeout`].
pub fn with_deadline<T>(deadline: Instant, f: impl FnOnce() -> T) -> T {
    let _inside = Entered::deadline(deadline);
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
    let kind = match thread::panicking() {
        false => Shield::Plain,
        true if unwinding() => Shield::DuringUnwind,
        true => Shield::DuringPanic,
    };
    let _inside = Entered::new(|regions| regions.enter_shield(kind));
    f()
}

/// Whether a wait would fail here. It never yields; [`checkpoint`](crate::checkpoint) does.
pub fn is_cancelled() -> bool {
    status().is_err()
}

/// The caller is in a region for as long as this lives.
pub(crate) struct Entered(View, PhantomData<*const ()>);

impl Entered {
    #[inline]
    fn new(enter: impl FnOnce(&Regions)) -> Self {
        Ambient::with(|Ambient { regions, .. }| {
            let before = regions.view();
            enter(regions);
            Self(before, PhantomData)
        })
    }

    #[inline]
    pub(crate) fn deadline(deadline: Instant) -> Self {
        Self::new(|regions| regions.enter_deadline(deadline))
    }

    #[inline]
    pub(crate) fn latch(latch: &Arc<Latch>) -> Self {
        Self::new(|regions| regions.enter_latch(latch.clone()))
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        Ambient::with(|ambient| {
            ambient.regions.leave(self.0);
            if ambient.refusals.get() > 0 && status().is_ok() {
                ambient.refusals.set(0);
                ambient.grace.take();
            }
            if ambient.is_late() {
                ambient.regions.shrink();
            }
        });
    }
}
