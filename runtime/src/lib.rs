//! The scheduler, tasks, locks and channels of withy. Programs depend on the crate `withy`, which
//! re-exports all of this.

// The layers, from the bottom up. Here and in each folder, a module imports only from the groups of
// `mod` lines above its own.
mod engine;

pub mod task;
pub mod time;

pub mod future;

mod blocking;

pub mod channel;

mod abandonable;
pub mod sync;

pub mod io;

pub mod fs;

mod try_map;

#[doc(hidden)]
pub mod internal;

#[cfg(all(test, withy_loom))]
mod models;

pub use abandonable::abandonable;
pub use blocking::{spawn_blocking, unblock, unblock_cancellable};
pub use engine::monitor::{Dump, Metrics, WorkerMetrics};
pub use engine::spawn::builder::{spawn, spawn_local};
pub use engine::spawn::join::JoinHandle;
pub use engine::spawn::park::yield_now;
pub use engine::spawn::scope::{Scope, ScopedJoinHandle, scope};
pub use engine::start::{Handle, Runtime, run};
pub use engine::timeline::Timeline;
pub use engine::wait::{CancelToken, Cancelled};
pub use engine::wait::{checkpoint, is_cancelled, shield, with_deadline, with_timeout};
pub use engine::{Generator, Yielder};
pub use future::block_on::block_on;
pub use time::sleeping::sleep;
pub use try_map::try_map;
