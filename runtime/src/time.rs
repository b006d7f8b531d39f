//! The clock, and sleeping.

use std::time::{Duration, Instant};

use crate::cancel::{self, Cancelled};
use crate::scheduler::{Caller, Cause, Worker, earlier, with_worker};

/// The time, as timers see it: [`Instant::now`], except in a task under
/// [virtual time](crate::Runtime::virtual_time).
#[inline]
pub fn now() -> Instant {
    with_worker(|worker| worker.map_or_else(Instant::now, Worker::now))
}

/// Waits until `deadline`. It fails if the caller is cancelled first.
pub fn sleep_until(deadline: Instant) -> Result<(), Cancelled> {
    Caller::with(|caller| {
        if deadline <= caller.now() {
            // Not `admit`, which may count on a nudge to end the wait: nothing here would hear it.
            let admitted = cancel::status(caller, || caller.now()).map(|_| caller.give_way());
            return admitted.map_err(|cancelled| cancel::refuse(caller, cancelled));
        }
        // A timeout that was due sooner wins even if the worker is late for both; a later one loses.
        let just_before = deadline - Duration::from_nanos(1);
        loop {
            nap(caller, Some(deadline))?;
            let now = caller.now();
            cancel::status(caller, || now.min(just_before))?;
            if now >= deadline {
                return Ok(());
            }
        }
    })
}

fn nap(caller: Caller<'_>, deadline: Option<Instant>) -> Result<(), Cancelled> {
    let limit = cancel::admit_or_refuse(caller)?;
    caller.park(Cause::Timer.into(), earlier(limit, deadline));
    Ok(())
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
            None => Caller::with(|caller| {
                loop {
                    nap(caller, None)?;
                }
            }),
        }
    }
}
