//! Tasks: naming them, asking about them, and the `park` and `waker` that every primitive stands on.

pub use crate::engine::spawn::{Builder, JoinHandle, LocalKey, Task, TaskId};
pub use crate::engine::spawn::{current, park, rename, waker};
