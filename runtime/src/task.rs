//! Tasks: naming them, asking about them, and the `park` and `waker` that every primitive stands on.

pub use crate::engine::task_api::*;
