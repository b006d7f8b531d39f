//! What withy's other crates share, and need of this one beyond its public API.
//!
//! None of it is for programs: it may change in any release, so those crates pin this one's version.

pub use crate::engine::internal::*;
#[cfg(feature = "tokio")]
pub use crate::future::{rivals::*, tokio_context::enter_tokio};
pub use crate::io::child::wait_for_child;
pub use crate::io::green::{closed, retire};
pub use crate::io::poll::{poll_read, poll_send};
