//! Waiting for descriptors: any of them, from a task or a plain thread.

mod settings;
mod short_reads;
mod wait;

mod call;

mod green;
mod selector;

mod read_write;

pub use self::green::Green;
pub use self::selector::{Event, Interest, Key, Selector};
pub use self::wait::{Wait, wait, wait_any};
