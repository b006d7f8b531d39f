//! The twin of std's `RwLock`.

use std::fmt;
use std::sync::{LockResult, TryLockResult};

use super::lock_cell::{Exclusive, LockCell, Shared, guard_traits};
use crate::Cancelled;
use crate::engine::const_unless_loom;

/// A lock for many readers or one writer: [`std::sync::RwLock`], but waiting suspends only the task.
///
/// Waiters get the lock in the order of their arrival, and neighbouring readers enter together, though a
/// running task may [pass them](super) for a moment. So a reader waits behind a waiting writer, and a task
/// that takes a second read lock may wait for ever.
/// Only a writer's panic poisons the lock.
///
/// # Examples
///
/// ```
/// use withy::sync::RwLock;
///
/// let routes = RwLock::new(vec!["/"]);
/// routes.write().unwrap().push("/about");
/// withy::run(|| {
///     let here = routes.read().unwrap();
///     let there = withy::scope(|scope| scope.spawn(|| routes.read().unwrap().len()).join());
///     assert_eq!(here.len(), there.unwrap());
/// });
/// ```
///
/// Readers share the data, so between threads it must be `Sync`:
///
/// ```compile_fail,E0277
/// let lock = withy::sync::RwLock::new(std::cell::Cell::new(0));
/// withy::scope(|scope| drop(scope.spawn(|| lock.read().unwrap().set(1))));
/// ```
pub struct RwLock<T: ?Sized> {
    cell: LockCell<T>,
}

/// Shared access to the data of an [`RwLock`]. Dropping it unlocks.
///
/// It cannot outlive its lock:
///
/// ```compile_fail,E0597
/// let guard = {
///     let lock = withy::sync::RwLock::new(0);
///     lock.read().unwrap()
/// };
/// ```
#[must_use = "the RwLock unlocks at once if the guard is not kept"]
#[clippy::has_significant_drop]
pub struct RwLockReadGuard<'a, T: ?Sized + 'a> {
    held: Shared<'a, T>,
}

/// Exclusive access to the data of an [`RwLock`]. Dropping it unlocks.
#[must_use = "the RwLock unlocks at once if the guard is not kept"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    held: Exclusive<'a, T>,
}

guard_traits!(RwLockReadGuard);
guard_traits!(mut RwLockWriteGuard);

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Turns a write lock into a read lock, with no writer in between.
    pub fn downgrade(guard: Self) -> RwLockReadGuard<'a, T> {
        RwLockReadGuard { held: guard.held.downgrade() }
    }
}

impl<T> RwLock<T> {
    const_unless_loom! {
        /// Makes an unlocked lock.
        pub fn new(value: T) -> Self {
            Self { cell: LockCell::new(value) }
        }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access, even if the caller is cancelled.
    ///
    /// # Errors
    ///
    /// If the lock is poisoned. The error holds the guard.
    #[inline]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        self.cell.result(RwLockReadGuard { held: self.cell.shared() })
    }

    /// As [`read`](Self::read), but it gives up its place in the queue if the caller is cancelled.
    ///
    /// # Errors
    ///
    /// If the caller is cancelled before it gets the lock. The inner result is that of `read`.
    pub fn read_cancellable(&self) -> Result<LockResult<RwLockReadGuard<'_, T>>, Cancelled> {
        Ok(self.cell.result(RwLockReadGuard { held: self.cell.shared_cancellable()? }))
    }

    /// Takes shared access if no writer holds the lock or waits for it.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if one does, and otherwise `Poisoned` if the lock is poisoned.
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        self.cell.try_result(self.cell.try_shared().map(|held| RwLockReadGuard { held }))
    }

    /// Waits for exclusive access, even if the caller is cancelled.
    ///
    /// # Errors
    ///
    /// If the lock is poisoned. The error holds the guard.
    #[inline]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        self.cell.result(RwLockWriteGuard { held: self.cell.exclusive() })
    }

    /// As [`write`](Self::write), but it gives up its place in the queue if the caller is cancelled.
    ///
    /// # Errors
    ///
    /// If the caller is cancelled before it gets the lock. The inner result is that of `write`.
    pub fn write_cancellable(&self) -> Result<LockResult<RwLockWriteGuard<'_, T>>, Cancelled> {
        Ok(self.cell.result(RwLockWriteGuard { held: self.cell.exclusive_cancellable()? }))
    }

    /// Takes exclusive access if the lock is free, and not kept for a waiter.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if it is held or kept, and otherwise `Poisoned` if it is poisoned.
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        self.cell.try_result(self.cell.try_exclusive().map(|held| RwLockWriteGuard { held }))
    }

    /// Whether a writer has panicked.
    pub fn is_poisoned(&self) -> bool {
        self.cell.is_poisoned()
    }

    /// Forgets that a writer has panicked.
    pub fn clear_poison(&self) {
        self.cell.clear_poison();
    }

    /// Takes the data out.
    ///
    /// # Errors
    ///
    /// If the lock is poisoned. The error holds the data.
    pub fn into_inner(self) -> LockResult<T>
    where
        T: Sized,
    {
        self.cell.into_inner()
    }

    /// Borrows the data, with no need to lock.
    ///
    /// # Errors
    ///
    /// If the lock is poisoned. The error holds the reference.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.cell.get_mut()
    }
}

impl<T: Default> Default for RwLock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cell.debug("RwLock", self.cell.try_shared().as_deref(), f)
    }
}
