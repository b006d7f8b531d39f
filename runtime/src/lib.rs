//! The scheduler, tasks, locks and channels of withy. Programs depend on the crate `withy`, which
//! re-exports all of this.

// The layers, from the bottom up. Here and in each folder, a module imports only from the groups of
// `mod` lines above its own.
mod sys;

mod base;

mod stack;
mod timer;
mod wake;

mod driver;
mod fiber;

mod threads;

mod scheduler;

mod wait;

pub mod task;
pub mod time;

pub mod future;

mod blocking;
mod generator;

pub mod channel;

pub mod sync;

pub mod io;

pub mod fs;

mod diagnostics;
mod try_map;

mod runtime;

#[doc(hidden)]
pub mod internal;

#[cfg(all(test, withy_loom))]
mod models;

pub use blocking::{spawn_blocking, unblock, unblock_cancellable};
pub use diagnostics::{Dump, Metrics, WorkerMetrics};
pub use future::block_on::block_on;
pub use generator::{Generator, Yielder};
pub use runtime::{Handle, Runtime, run};
pub use task::builder::{spawn, spawn_local};
pub use task::join::JoinHandle;
pub use task::park::yield_now;
pub use task::scope::{Scope, ScopedJoinHandle, scope};
pub use time::sleeping::sleep;
pub use try_map::try_map;
pub use wait::{CancelToken, Cancelled};
pub use wait::{checkpoint, is_cancelled, shield, with_deadline, with_timeout};
