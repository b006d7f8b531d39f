//! The option of making the socket calls of a round together, with io_uring.
//!
//! `calls` has the batch and its rules, and `round` is what the worker and its tasks do with it.

mod calls;
mod round;

pub(crate) use self::calls::Batch;
pub(crate) use self::round::{Offer, join, start};
