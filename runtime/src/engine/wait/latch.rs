//! Waiting for a latch, and the public latch that anyone can set: `CancelToken`.

use std::fmt;
use std::sync::Arc;

use super::budget::{refuse, spend_budget_regardless};
use super::cancel::{Cancelled, Entered, admit};
use super::suspend::{nudger, park};
use crate::engine::task::{Cause, Waiting};
use crate::engine::wake::{Latch, Reason};

/// Waits until `latch` is set.
#[inline]
pub(crate) fn wait_for_latch(latch: &Latch, waiting: Waiting) -> Result<(), Cancelled> {
    wait_while_unset(latch, || {
        admit().map(|deadline| park(waiting, deadline, true)).map_err(refuse)
    })
}

/// Waits until `latch` is set, whatever is cancelled.
pub(crate) fn wait_for_latch_regardless(latch: &Latch, waiting: Waiting) {
    let _ = wait_while_unset(latch, || {
        park(waiting, None, false);
        Ok(())
    });
}

/// Waits until `latch` is set. If the caller is cancelled meanwhile, this tells `pass_on` why.
#[inline(always)]
pub(crate) fn wait_passing_on(latch: &Latch, waiting: Waiting, pass_on: impl FnOnce(Reason)) {
    let waited = wait_while_unset(
        latch,
        #[inline(always)]
        || {
            park(waiting, admit()?, true);
            Ok(())
        },
    );
    if let Err(Cancelled(reason)) = waited {
        pass_on(reason);
        wait_for_latch_regardless(latch, waiting);
    }
}

#[inline(always)]
fn wait_while_unset(
    latch: &Latch,
    wait: impl Fn() -> Result<(), Cancelled>,
) -> Result<(), Cancelled> {
    if latch.is_set() {
        spend_budget_regardless();
        return Ok(());
    }
    let Ok(ticket) = latch.watch(nudger()) else { return Ok(()) };
    loop {
        let waited = wait();
        if latch.is_set() {
            return Ok(());
        }
        waited.inspect_err(|_| latch.unwatch(ticket))?;
    }
}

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
        wait_for_latch(&self.0, Cause::Token.into())
    }

    /// Runs `f`, in which every wait fails once this token is cancelled.
    #[inline]
    pub fn run<T>(&self, f: impl FnOnce() -> T) -> T {
        let _inside = Entered::latch(&self.0);
        f()
    }

    pub(crate) fn latch(&self) -> &Latch {
        &self.0
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("is_cancelled", &self.is_cancelled()).finish()
    }
}
