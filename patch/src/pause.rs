//! Giving up the worker, with the outcome as C would report it.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use withy_runtime::time;

use crate::descriptor::fail;

/// When a call that may take `limit` from now must end. `None` is never.
pub(crate) fn deadline_after(limit: Option<Duration>) -> Option<Instant> {
    time::now().checked_add(limit?)
}

/// Runs a wait, until the call's own deadline at most, and says whether any time is left.
///
/// A cancelled task gets `ECANCELED` or `ETIMEDOUT`, and never `EINTR`, which callers retry.
pub(crate) fn until(deadline: Option<Instant>, wait: impl FnOnce()) -> io::Result<bool> {
    STREAK.set(0);
    match deadline {
        Some(deadline) => withy_runtime::with_deadline(deadline, wait),
        None => wait(),
    }
    match withy_runtime::is_cancelled().then(withy_runtime::checkpoint) {
        Some(Err(why)) if why.is_timeout() => fail(libc::ETIMEDOUT),
        Some(Err(_)) => fail(libc::ECANCELED),
        _ => Ok(deadline.is_none_or(|deadline| time::now() < deadline)),
    }
}

thread_local! {
    /// Patched reads and polls on this worker since one of them waited.
    static STREAK: Cell<u32> = const { Cell::new(0) };
}

/// Makes a task that always finds data yield now and then, and notice a cancel.
///
/// Only a call that `could_wait` anyway may yield: the caller of any other can hold a thread lock.
pub(crate) fn be_fair(could_wait: impl FnOnce() -> bool) -> io::Result<()> {
    const BUDGET: u32 = 128;
    STREAK.set(STREAK.get().saturating_add(1));
    if STREAK.get() > BUDGET && could_wait() {
        until(None, withy_runtime::yield_now)?;
    }
    Ok(())
}

/// Short sleeps that grow, for what no descriptor announces.
#[derive(Default)]
pub(crate) struct Naps {
    last: Duration,
}

impl Naps {
    /// A cancel cuts it short; [`until`] reports that.
    pub(crate) fn take(&mut self) {
        let _ = withy_runtime::sleep(self.next());
    }

    pub(crate) fn next(&mut self) -> Duration {
        self.last = (self.last * 2).clamp(Duration::from_micros(250), Duration::from_millis(32));
        self.last
    }
}
