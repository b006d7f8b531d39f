//! Waiting for descriptors: any of them, from a task or a plain thread.

mod green;
mod read_write;
mod selector;
mod settings;
mod wait;

pub use self::green::Green;
pub use self::selector::{Event, Interest, Key, Selector};
pub use self::wait::{Wait, wait, wait_any};
