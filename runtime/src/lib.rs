//! The scheduler, tasks, locks and channels of withy. Programs depend on the crate `withy`, which
//! re-exports all of this.

mod engine;

pub mod channel;
pub mod fs;
pub mod future;
#[doc(hidden)]
pub mod internal;
pub mod io;
pub mod sync;
pub mod task;
mod try_map;

pub use engine::api::*;
pub use engine::time;
pub use future::block_on::block_on;
pub use try_map::try_map;
