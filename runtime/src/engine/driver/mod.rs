//! Waiting for descriptors. `table` knows who uses each one in the whole process, and `readiness` is
//! one worker's poller and wait maps.
//! Nothing here knows what a task is.

mod remote;
mod trigger;
mod wait_map;

mod table;

mod edges;
mod readiness;

pub(crate) use self::edges::Edges;
pub(crate) use self::readiness::Driver;
pub(crate) use self::remote::RemotePoller;
pub use self::table::{Registration, Subscription};
pub(crate) use self::table::{closing, has_entry, stop_keeping_armed};
