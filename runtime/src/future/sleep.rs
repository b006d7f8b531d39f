//! A future that is ready from a deadline on.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::reactor::Reactor;
use super::signal::Signal;
use crate::time;

/// A future that is ready once `time` has passed, counted from this call. `Duration::MAX` never is.
///
/// ```
/// use std::time::Duration;
///
/// let answer = async {
///     withy::future::sleep(Duration::from_millis(1)).await;
///     42
/// };
/// assert_eq!(withy::run(|| withy::block_on(answer)), Ok(42));
/// ```
pub fn sleep(time: Duration) -> Sleep {
    Sleep::new(time::now().checked_add(time))
}

/// A future that is ready from `deadline` on, by the clock of [`time::now`].
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(Some(deadline))
}

/// The future of [`sleep`] and [`sleep_until`]. It is `Send`, `Sync` and `Unpin`.
///
/// # Panics
///
/// If it is polled before its deadline, outside [`block_on`](crate::block_on).
#[must_use = "a future does nothing until it is awaited"]
pub struct Sleep {
    /// `None` is never.
    deadline: Option<Instant>,
    id: u64,
    /// The `block_on` that may hold its timer.
    filed_with: Option<Arc<Signal>>,
}

impl Sleep {
    fn new(deadline: Option<Instant>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Self { deadline, id: IDS.fetch_add(1, Relaxed), filed_with: None }
    }

    fn withdraw(&mut self) {
        if let Some((signal, deadline)) = self.filed_with.take().zip(self.deadline) {
            signal.remove_timer((deadline, self.id));
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.deadline else { return Poll::Pending };
        if deadline <= time::now() {
            self.withdraw();
            return Poll::Ready(());
        }
        Reactor::with_current(|Reactor { signal, .. }| {
            if !self.filed_with.as_ref().is_some_and(|last| Arc::ptr_eq(last, signal)) {
                self.withdraw();
                self.filed_with = Some(signal.clone());
            }
            signal.set_timer((deadline, self.id), context.waker());
        });
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}
