//! Waiting for a future from blocking code.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crate::base::Mutex;
use crate::base::atomic::{AtomicBool, Ordering};
use crate::fiber::Cause;
use crate::task;
use crate::wait::{self, Cancelled};

/// Polls a future until it is ready, and lets other tasks run in between.
///
/// The future must not need another runtime: tokio's sockets and timers do, while its channels and
/// those of `futures` do not. It may itself make green waits, and call `block_on`, while it is
/// polled. On a plain thread, this blocks the thread.
///
/// # Errors
///
/// Fails if the caller is cancelled while the future is pending. The future is then dropped.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// withy::run(|| {
///     assert_eq!(withy::block_on(async { 6 * 7 }), Ok(42));
///
///     let never = std::future::pending::<()>();
///     let outcome = withy::with_timeout(Duration::from_millis(1), || withy::block_on(never));
///     assert!(outcome.unwrap_err().is_timeout());
/// });
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> Result<F::Output, Cancelled> {
    let mut future = pin!(future.into_future());
    let caller = Mutex::new(task::waker());
    let signal = Arc::new(Signal { woken: AtomicBool::new(false), caller });
    let waker = Waker::from(Arc::clone(&signal));
    let mut context = Context::from_waker(&waker);
    wait::spend_budget()?;
    let mut waited = Ok(());
    loop {
        // Polling once more after a cancel collects what the future was handed meanwhile.
        if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
            return Ok(output);
        }
        waited?;
        waited = wait::spend_budget().and_then(|()| signal.wait());
    }
}

/// The waker of one `block_on`. The task's own wake would not do: a green wait that the future
/// makes while it is polled could use it up.
struct Signal {
    woken: AtomicBool,
    /// Set before each wait: a future that emits from a generator may go on in another task.
    caller: Mutex<Waker>,
}

impl Signal {
    fn wait(&self) -> Result<(), Cancelled> {
        *self.caller.lock() = task::waker();
        while !self.woken.swap(false, Ordering::Acquire) {
            wait::park_for(Cause::Future)?;
        }
        Ok(())
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.woken.swap(true, Ordering::Release) {
            let caller = self.caller.lock().clone();
            caller.wake();
        }
    }
}
