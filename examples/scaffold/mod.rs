//! What the demos share, so that each of them is only its own lesson.
#![allow(dead_code, unused_imports, reason = "each demo compiles all of this, and uses a part")]

mod program;
mod service;
mod socket;

pub use program::{main, seconds};
pub use service::{DRAIN_TIMEOUT, Service};
pub use socket::{Listen, hang_up, wait_for_request};
