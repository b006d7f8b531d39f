//! Waiting for a wake.

use std::time::Instant;

use super::budget::{admit_or_refuse, spend_budget, spend_budget_regardless};
use super::cancel::{Cancelled, status};
use super::suspend::{park, take_wake, waker};
use crate::engine::task::{Cause, Waiting};

/// `task::park`, with what a dump should say.
#[inline(always)]
pub(crate) fn park_for(cause: Cause) -> Result<(), Cancelled> {
    if take_wake() {
        // The wake must outlast a failure, which only says that the budget is spent.
        return spend_budget().inspect_err(|_| waker().wake());
    }
    park(cause.into(), admit_or_refuse()?, true);
    if take_wake() { Ok(()) } else { status().map(drop) }
}

/// Parks until a wake or the deadline, whatever is cancelled. It may return early.
#[inline]
pub(crate) fn park_regardless(waiting: Waiting, deadline: Option<Instant>) {
    if take_wake() {
        return spend_budget_regardless();
    }
    park(waiting, deadline, false);
    take_wake();
}
