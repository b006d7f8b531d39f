//! The engine: the scheduler, and all that it stands on.

pub(crate) mod sys;

pub(crate) mod base;

pub(crate) mod stack;
pub(crate) mod wake;

pub(crate) mod driver;
pub(crate) mod task;

pub(crate) mod log_queue;
pub(crate) mod pool;

pub(crate) mod batch;
pub(crate) mod thread_state;
pub(crate) mod timeline;
pub(crate) mod virtual_threads;
pub(crate) mod virtual_time;
pub(crate) mod worker;

pub(crate) mod wait;

pub(crate) mod spawn;
mod watch;

pub(crate) mod deadlock;
mod generator;

pub(crate) mod monitor;

pub(crate) mod start;

// What `sync`, `channel`, `future`, `fs` and `io` are built on, beside the public API.

// State that tasks and threads share.
pub(crate) use self::base::{Mutex as InnerMutex, MutexGuard as InnerGuard, Ticket, WaitList};
pub(crate) use self::base::{atomic, const_unless_loom, per_thread, shared_static};
// Waiting for a wake.
pub(crate) use self::base::{Backoff, Spin, earlier};
pub(crate) use self::task::Cause;
pub(crate) use self::wait::queue::{TimedOut, park_until, wait as wait_in_list};
pub(crate) use self::wait::{admit, admit_or_refuse, nudger, park, park_for};
pub(crate) use self::worker::current::may_spin;
// The budget.
pub(crate) use self::wait::{is_spent, spend_budget, spend_budget_regardless};
// The caller's own state.
pub use self::generator::{Generator, Yielder};
pub(crate) use self::task::Ambient;
pub(crate) use self::wait::unwinding;
pub(crate) use self::worker::current::shared as current_runtime;

/// Waiting for descriptors. Outside `io`, only `Watch` and the plain values are needed.
pub(crate) mod descriptor {
    pub(crate) use super::driver::{Edges, Registration, Subscription};
    pub(crate) use super::sys::{
        AsFd, BorrowedFd, CLOSE_REPLACES, Direction, OwnEvents, OwnPoller, POLLS_SEE_SHUTDOWN,
        Sock, borrow, has_low_water_mark, has_only_an_error, impl_as_descriptor, poller_sock,
        set_nonblocking, timed_out, would_block,
    };
    pub(crate) use super::wait::{wait_for_any, wait_for_one};
    pub(crate) use super::watch::Watch;
    pub(crate) use super::worker::current::{note_empty, note_used};
}
