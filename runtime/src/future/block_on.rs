//! Waiting for a future from blocking code.

use std::pin::pin;
use std::task::{Context, Poll};

use super::reactor::Reactor;
use crate::Cancelled;
use crate::engine::spend_budget;

/// Polls a future until it is ready, and lets other tasks run in between.
///
/// tokio's sockets and timers need withy's feature `tokio`, while its channels and
/// those of `futures` do not. [`future`](crate::future) has withy's own. It may itself make green
/// waits, and call `block_on`, while it is polled. On a plain thread, this blocks the thread.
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
    spend_budget()?;
    Reactor::enter(|reactor| {
        let mut context = Context::from_waker(&reactor.waker);
        let mut waited = Ok(());
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
                return Ok(output);
            }
            waited?;
            waited = spend_budget().and_then(|()| reactor.wait());
            if waited.is_err() {
                // One more poll after a cancel collects what the future was handed meanwhile.
                reactor.fire_all();
            }
        }
    })
}
