//! The engine's part of the crate's hidden module `internal`.

mod descriptor;
mod http;
mod lookup;
mod net;
mod patch;
mod testing;

pub use self::descriptor::*;
pub use self::http::spawn_apart;
pub use self::lookup::look_up;
pub use self::net::*;
pub use self::patch::*;
pub use self::testing::*;
pub use super::base::{Backoff, log};
pub use super::driver::Registration;
pub use super::sys::{Direction, pidfd};
pub use super::task::unpatched;
