//! Cancelling: one mechanism for `cancel`, timeouts, tokens and scopes.
//!
//! The caller is inside a stack of regions. It is cancelled if any of them is, back to the innermost
//! shield; with no shield, its task's own `cancel` counts too. `region` enters and leaves them, and
//! `wait` is how every wait obeys them.

mod error;
mod inherit;
mod region;
mod token;
mod wait;

pub use self::error::Cancelled;
pub(crate) use self::inherit::Inheritance;
pub(crate) use self::region::{Entered, status};
pub use self::region::{is_cancelled, shield, with_deadline, with_timeout};
pub use self::token::CancelToken;
pub use self::wait::checkpoint;
pub(crate) use self::wait::{
    admit, admit_or_refuse, refuse, spend_budget, spend_budget_regardless, unwinding,
};
pub(crate) use self::wait::{wait_for_latch, wait_for_latch_regardless};
