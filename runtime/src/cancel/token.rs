//! A region that anyone can cancel.

use std::fmt;
use std::sync::Arc;

use super::{Cancelled, Entered, spend_budget_regardless, wait_for_latch};
use crate::scheduler::{Cause, Latch, Reason};

/// Cancels stretches of code, in any tasks and threads, from anywhere. Clones are the same token.
///
/// ```
/// use std::time::Duration;
///
/// withy::run(|| {
///     let token = withy::CancelToken::new();
///     let stop = token.clone();
///     withy::spawn(move || stop.cancel());
///     assert!(token.run(|| withy::sleep(Duration::MAX)).is_err());
/// });
/// ```
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Latch>);

impl CancelToken {
    /// Makes a token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels it, for good.
    pub fn cancel(&self) {
        self.0.set(Reason::Token);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.is_set()
    }

    /// Waits until this token is cancelled. It fails if something else cancels the caller first.
    pub fn cancelled(&self) -> Result<(), Cancelled> {
        spend_budget_regardless();
        wait_for_latch(&self.0, Cause::Token.into())
    }

    /// Runs `f`, in which every wait fails once this token is cancelled.
    #[inline]
    pub fn run<T>(&self, f: impl FnOnce() -> T) -> T {
        let _inside = Entered::latch(&self.0);
        f()
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("is_cancelled", &self.is_cancelled()).finish()
    }
}
