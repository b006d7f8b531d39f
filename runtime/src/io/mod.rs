//! Waiting for descriptors: any of them, from a task or a plain thread. Also the standard streams.

mod settings;
mod short_reads;
mod sys;
mod wait;

pub(crate) mod blocking_mode;
pub(crate) mod child;
mod patience;
mod read_ahead;

pub(crate) mod green;
mod selector;
mod stdin;

pub(crate) mod poll;
mod read_write;
mod stdout;

pub use self::green::Green;
pub use self::selector::{Event, Interest, Key, Selector};
pub use self::stdin::{Stdin, StdinLock, stdin};
pub use self::stdout::{Stderr, StderrLock, Stdout, StdoutLock, stderr, stdout};
pub use self::wait::{Wait, wait, wait_any};
