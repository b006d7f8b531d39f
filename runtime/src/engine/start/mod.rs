//! A runtime as a whole: its settings, its threads, and the way in from outside.

mod handle;
pub(crate) mod host;

mod builder;

pub use self::builder::{Runtime, run};
pub use self::handle::Handle;
