//! The engine: the scheduler, and all that it stands on. Its modules are private, and the lists below are
//! all that the rest of the crate may use. Start reading at `worker/run.rs`.

// The layers, from the bottom up.
mod base;
mod sys;

mod driver;
mod log_queue;
mod pool;
mod stack;
mod task;
mod wake;

mod worker;
// The worker's options.
mod batch;
mod thread_state;
mod timeline;
mod virtual_threads;
mod virtual_time;

mod spawn;
pub mod time;
mod wait;

mod abandonable;
mod blocking;
mod deadlock;
mod generator;
mod watch;

pub(crate) mod internal;
#[cfg(all(test, withy_loom))]
mod models;
mod monitor;
mod start;

/// The public items at the crate's root.
pub(crate) mod api {
    pub use super::abandonable::abandonable;
    pub use super::blocking::{spawn_blocking, unblock, unblock_cancellable};
    pub use super::generator::{Generator, Yielder};
    pub use super::monitor::{Dump, Metrics, WorkerMetrics};
    pub use super::spawn::builder::{spawn, spawn_local};
    pub use super::spawn::join::JoinHandle;
    pub use super::spawn::parking::yield_now;
    pub use super::spawn::scope::{Scope, ScopedJoinHandle, scope};
    pub use super::start::{Handle, Runtime, run};
    pub use super::time::sleeping::sleep;
    pub use super::timeline::Timeline;
    pub use super::wait::{CancelToken, Cancelled, checkpoint, is_cancelled};
    pub use super::wait::{shield, with_deadline, with_timeout};
}

/// The public items in `task`.
pub(crate) mod task_api {
    pub use super::spawn::{Builder, JoinHandle, LocalKey, Task, TaskId};
    pub use super::spawn::{current, park, rename, waker};
}

// What `sync`, `channel`, `future`, `fs` and `io` are built on, beside the public API.

// State that tasks and threads share.
pub(crate) use self::base::{Mutex as InnerMutex, MutexGuard as InnerGuard, Ticket, WaitList};
pub(crate) use self::base::{atomic, const_unless_loom, shared_static, thread_local};
// Waiting for a wake.
pub(crate) use self::base::{Backoff, Spin, earlier};
pub(crate) use self::task::Cause;
pub(crate) use self::wait::queue::{TimedOut, park_until, wait as wait_in_list};
pub(crate) use self::wait::{admit, admit_or_refuse, nudger, park, park_for};
pub(crate) use self::worker::current::may_spin;
// The budget.
pub(crate) use self::wait::{is_spent, spend_budget, spend_budget_regardless};
// Calls on the pool.
pub(crate) use self::blocking::{file_call, finish_file_call, spawn_blocking_in};
// Who holds a lock, and who waits for it.
pub(crate) use self::deadlock::{HeldLock, Node as LockWait, note_wait as note_lock_wait};
// The caller's own state.
pub(crate) use self::task::Ambient;
pub(crate) use self::wait::unwinding;
pub(crate) use self::worker::current::shared as current_runtime;

/// Waiting for descriptors. Outside `io`, only `Watch` and the plain values are needed.
pub(crate) mod descriptor {
    pub(crate) use super::driver::{Edges, Registration, Subscription};
    pub(crate) use super::sys::{
        AsFd, BorrowedFd, CLOSE_REPLACES, Direction, OwnEvents, OwnPoller, OwnedFd,
        POLLS_SEE_SHUTDOWN, Sock, borrow, has_low_water_mark, has_only_an_error,
        impl_as_descriptor, poller_sock, set_nonblocking, timed_out, would_block,
    };
    pub(crate) use super::wait::{wait_for_any, wait_for_one};
    pub(crate) use super::watch::Watch;
    pub(crate) use super::worker::current::{note_empty, note_used};
}
