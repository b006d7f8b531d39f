//! Giving up the worker: for one round, or until woken.

use std::task::Waker;
use std::time::Instant;

use crate::cancel::{self, Cancelled};
use crate::scheduler::{Caller, Cause};

/// Lets the other tasks that are ready on this worker run, and then goes on.
///
/// On a plain thread it is [`std::thread::yield_now`]. In a task that is unwinding it does nothing.
#[inline]
pub fn yield_now() {
    Caller::with(|caller| match caller {
        Caller::Task(..) => caller.give_way(),
        Caller::Thread(_) => std::thread::yield_now(),
    });
}

/// A waker that ends the caller's [`park`], from any thread. The caller may be a plain thread.
#[inline]
pub fn waker() -> Waker {
    Caller::with(|caller| caller.waker())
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
    park_for(Cause::Waker)
}

/// `park`, with what a dump should say.
#[inline]
pub(crate) fn park_for(cause: Cause) -> Result<(), Cancelled> {
    Caller::with(|caller| {
        if caller.take_wake() {
            // The wake must outlast a failure, which only says that the budget is spent.
            return cancel::spend_budget().inspect_err(|_| caller.waker().wake());
        }
        let deadline = cancel::admit_or_refuse(caller)?;
        caller.park(cause.into(), deadline);
        if caller.take_wake() { Ok(()) } else { cancel::status(caller, || caller.now()).map(drop) }
    })
}

/// Parks until a wake or the deadline, whatever is cancelled. It may return early.
#[inline]
pub(crate) fn park_regardless(cause: Cause, deadline: Option<Instant>) {
    Caller::with(|caller| {
        if caller.take_wake() {
            return cancel::spend_budget_regardless();
        }
        caller.park(cause.into(), deadline);
        caller.take_wake();
    });
}
