//! Locks that suspend the task and not its worker.
//!
//! [`Mutex`], [`RwLock`], [`Condvar`] and [`mpsc`] are twins of std's, with its signatures and its
//! poisoning, so `use withy::sync` can take the place of `use std::sync`. Like std's, they cannot be
//! cancelled: where a wait must end with a timeout or a shutdown, use a [`Semaphore`] or a
//! [`channel`](crate::channel). Their own timeouts follow virtual time.
//!
//! All of them serve waiters in the order of arrival, and work between tasks, workers, runtimes and
//! plain threads. A guard may be held across any wait.
//!
//! A call that can wait, such as `lock` or `send`, now and then lets other tasks run even if it need
//! not wait, so a loop that polls a flag under a lock starves nobody. The `try_` calls never do: a
//! loop that polls with those needs a [`yield_now`](crate::yield_now).
//!
//! std's `Barrier`, `Once`, `OnceLock` and `LazyLock` are not here, because they block the thread.

mod condvar;
mod lock_cell;
pub mod mpsc;
mod mutex;
mod raw_lock;
mod rwlock;
mod semaphore;

#[doc(no_inline)]
pub use std::sync::{Arc, LockResult, PoisonError, TryLockError, TryLockResult, Weak, atomic};

pub use condvar::{Condvar, WaitTimeoutResult};
pub use mutex::{Mutex, MutexGuard};
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use semaphore::{OwnedPermit, Permit, Semaphore};
