//! Cancelling: one mechanism for `cancel`, timeouts, tokens and scopes.
//!
//! The caller is inside a stack of regions. It is cancelled if any of them is, back to the innermost
//! shield. With no shield, its task's own `cancel` counts too, and so do the regions of whoever is
//! running its generator.

mod error;

mod check;

mod region;

mod inherit;

pub(crate) use self::check::{admit, nearest_deadline, status, status_at, unwinding};
pub use self::error::Cancelled;
pub(crate) use self::inherit::{Inheritance, Surroundings};
pub(crate) use self::region::Entered;
pub use self::region::{is_cancelled, shield, with_deadline, with_timeout};
