//! The scheduler, tasks, locks and channels of withy. Programs depend on the crate `withy`, which
//! re-exports all of this.

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("withy needs a 64-bit Unix: Linux, macOS or FreeBSD. Windows is not supported.");

// From the bottom up: a module imports only from the groups before its own.
mod primitives;
mod stack;
mod wait_list;

mod scheduler;

mod cancel;

#[doc(hidden)]
pub mod interpose;
pub mod io;
pub mod task;
pub mod time;

mod turn;

pub mod channel;

pub mod sync;

mod future;
mod generator;
mod pool;
mod try_map;

mod diagnostics;

mod handle;
mod runtime;

#[doc(hidden)]
pub mod internal;

#[cfg(all(test, withy_loom))]
mod models;

pub use cancel::{CancelToken, Cancelled};
pub use cancel::{checkpoint, is_cancelled, shield, with_deadline, with_timeout};
pub use diagnostics::{Dump, Metrics};
pub use future::block_on;
pub use generator::{Generator, Yielder};
pub use handle::Handle;
pub use pool::{spawn_blocking, unblock};
pub use runtime::{Runtime, run};
pub use task::join::JoinHandle;
pub use task::park::yield_now;
pub use task::scope::{Scope, ScopedJoinHandle, scope};
pub use task::spawn::{spawn, spawn_local};
pub use time::sleeping::sleep;
pub use try_map::try_map;
