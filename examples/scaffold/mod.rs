//! What the demos share, so that each of them is only its own lesson.
#![allow(dead_code, unused_imports, reason = "each demo compiles all of this, and uses a part")]

mod ending;
mod listen;
mod program;
mod service;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub mod system;

pub use ending::{
    DRAIN_TIMEOUT, hang_up, hang_up_at_stop, has_late_input, is_stop, wait_for_request,
};
pub use listen::Listen;
pub use program::{main, seconds};
pub use service::Service;
