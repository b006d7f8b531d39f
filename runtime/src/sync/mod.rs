//! Locks that suspend the task and not its worker.
//!
//! All but [`Semaphore`] are twins of std's, with its signatures and its poisoning, so
//! `use withy::sync` can take the place of `use std::sync`. Like std's, those calls cannot be
//! cancelled. Where a wait must end with a timeout or a shutdown, use [`Mutex::lock_cancellable`] and
//! its kin, a [`Semaphore`] or a [`channel`](crate::channel). Their own timeouts follow virtual time.
//!
//! All of them serve waiters in the order of arrival, and work between tasks, workers, runtimes and
//! plain threads. A guard may be held across any wait. A running task may take a free `Mutex` or `RwLock`
//! ahead of a waiter that has yet to run, unless that one had waited for a millisecond when its turn
//! came, or has lost a turn already. So nobody starves.
//!
//! A call that can wait, such as `lock` or `send`, now and then lets other tasks run even if it need
//! not wait, so a loop that polls a flag under a lock starves nobody. The `try_` calls never do: a
//! loop that polls with those needs a [`yield_now`](crate::yield_now).
//!
//! A wait that closes a cycle of `Mutex`es, `RwLock`s and initialisers is logged at `warn`, with the
//! tasks and threads in the cycle. A lock counts as held by whoever took it, up to eight at a time, even
//! after its guard has moved to a generator or a local task.

mod barrier;
pub mod mpsc;
mod semaphore;

mod raw_lock;

mod lock_cell;

mod mutex;
mod rwlock;

mod condvar;

mod once;

mod once_lock;

mod lazy_lock;

#[doc(no_inline)]
pub use std::sync::{Arc, LockResult, PoisonError, TryLockError, TryLockResult, Weak, atomic};

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::{Condvar, WaitTimeoutResult};
pub use lazy_lock::LazyLock;
pub use mutex::{Mutex, MutexGuard};
pub use once::{Once, OnceState};
pub use once_lock::OnceLock;
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use semaphore::{OwnedPermit, Permit, Semaphore};
