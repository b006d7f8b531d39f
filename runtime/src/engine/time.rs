//! The clock, and sleeping.

use std::time::{Duration, Instant};

use crate::engine::base::earlier;
use crate::engine::task::Cause;
use crate::engine::wait::{self, Cancelled};
use crate::engine::worker::current;

/// The time, as timers see it: [`Instant::now`], except in a task under
/// [virtual time](crate::Runtime::virtual_time).
#[inline]
pub fn now() -> Instant {
    current::now()
}

/// When the caller's waits will time out: the nearest deadline of the [`with_timeout`](crate::with_timeout)
/// and [`with_deadline`](crate::with_deadline) around it, back to a [`shield`](crate::shield). It may
/// have passed.
///
/// Pass it on to whatever withy cannot cancel, such as a database's statement timeout.
pub fn deadline() -> Option<Instant> {
    wait::nearest_deadline()
}

/// Waits until `deadline`. It fails if the caller is cancelled first.
pub fn sleep_until(deadline: Instant) -> Result<(), Cancelled> {
    if deadline <= now() {
        return wait::status().map(|_| wait::give_way()).map_err(wait::refuse);
    }
    // A timeout that was due sooner wins even if the worker is late for both; a later one loses.
    let just_before = deadline - Duration::from_nanos(1);
    loop {
        wait_once(Some(deadline))?;
        let now = now();
        wait::status_at(now.min(just_before))?;
        if now >= deadline {
            return Ok(());
        }
    }
}

fn wait_once(deadline: Option<Instant>) -> Result<(), Cancelled> {
    wait::admit_or_refuse()
        .map(|limit| wait::park(Cause::Timer.into(), earlier(limit, deadline), true))
}

/// Holds what the crate's root exports, so that it has one path.
pub(crate) mod sleeping {
    use super::*;

    /// Waits for `time`, while other tasks run. It fails if the caller is cancelled first.
    ///
    /// `Duration::MAX` waits until then.
    ///
    /// ```
    /// # use std::time::Duration;
    /// withy::run(|| withy::sleep(Duration::from_millis(1)))?;
    /// # Ok::<_, withy::Cancelled>(())
    /// ```
    pub fn sleep(time: Duration) -> Result<(), Cancelled> {
        match now().checked_add(time) {
            Some(deadline) => sleep_until(deadline),
            None => loop {
                wait_once(None)?;
            },
        }
    }
}
