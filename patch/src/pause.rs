//! Giving up the worker, with the outcome as C would report it.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

use withy_runtime::internal::Backoff;
use withy_runtime::{Cancelled, time};

/// When a call that may take `limit` from now must end. `None` is never.
pub(crate) fn deadline_after(limit: Option<Duration>) -> Option<Instant> {
    time::now().checked_add(limit?)
}

/// Runs a wait, until the call's own deadline at most, and says whether any time is left.
/// It fails if the task is cancelled.
pub(crate) fn until(deadline: Option<Instant>, wait: impl FnOnce()) -> io::Result<bool> {
    STREAK.set(0);
    match deadline {
        Some(deadline) => withy_runtime::with_deadline(deadline, wait),
        None => wait(),
    }
    match withy_runtime::is_cancelled().then(withy_runtime::checkpoint) {
        Some(Err(why)) => Err(cancel_to_errno(why.into())),
        _ => Ok(deadline.is_none_or(|deadline| time::now() < deadline)),
    }
}

/// A cancelled task gets `ECANCELED` or `ETIMEDOUT`, and never `EINTR`, which callers retry.
pub(crate) fn cancel_to_errno(error: io::Error) -> io::Error {
    match Cancelled::from_io(&error) {
        Some(why) if why.is_timeout() => io::Error::from_raw_os_error(libc::ETIMEDOUT),
        Some(_) => io::Error::from_raw_os_error(libc::ECANCELED),
        None => error,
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

/// The pauses between looks at what no descriptor announces.
pub(crate) const PAUSES: Backoff =
    Backoff::new(Duration::from_micros(250), Duration::from_millis(32));

/// Sleeps for the next of `pauses`. A cancel cuts that short; [`until`] reports it.
pub(crate) fn back_off(pauses: &mut Backoff) {
    let _ = withy_runtime::sleep(pauses.next());
}
