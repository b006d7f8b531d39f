//! Where a task was spawned.

use std::fmt;
use std::panic::Location;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    At(&'static Location<'static>),
    /// An adopted thread. std does not pass its caller on, and walking the stack would double a spawn's cost.
    Std,
}

/// It completes "spawned at".
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(location) => location.fmt(f),
            Self::Std => f.write_str("a `thread::spawn`"),
        }
    }
}
