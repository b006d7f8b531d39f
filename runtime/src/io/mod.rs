//! Waiting for descriptors: any of them, from a task or a plain thread.

mod green;
mod settings;
mod wait;

pub use self::green::Green;
pub use self::wait::{Wait, wait, wait_any};
