//! Giving up the worker: for one round, or until woken.

use std::task::Waker;

use crate::engine::task::Cause;
use crate::engine::wait::{self, Cancelled};
use crate::engine::worker::current;

/// Lets the other tasks that are ready on this worker run, and then goes on.
///
/// On a plain thread it is [`std::thread::yield_now`]. In a task that is unwinding it does nothing.
#[inline(always)]
pub fn yield_now() {
    if current::is_task() { wait::give_way() } else { std::thread::yield_now() }
}

/// A waker that ends the caller's [`park`], from any thread. The caller may be a plain thread.
#[inline]
pub fn waker() -> Waker {
    wait::waker()
}

/// Waits until the caller's [`waker`] is woken. It fails if the caller is cancelled first.
///
/// A wake that came earlier is kept, and makes it return at once. It may also return early, and other
/// waits may use a wake up, so test a condition of your own in a loop:
///
/// ```
/// use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
///
/// static DONE: AtomicBool = AtomicBool::new(false);
/// withy::run(|| {
///     let waker = withy::task::waker();
///     std::thread::spawn(move || {
///         DONE.store(true, SeqCst);
///         waker.wake();
///     });
///     while !DONE.load(SeqCst) {
///         withy::task::park()?;
///     }
///     Ok::<_, withy::Cancelled>(())
/// })?;
/// # Ok::<_, withy::Cancelled>(())
/// ```
pub fn park() -> Result<(), Cancelled> {
    wait::park_for(Cause::Waker)
}
