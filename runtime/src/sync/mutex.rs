//! The twin of std's `Mutex`.

use std::fmt;
use std::sync::{LockResult, TryLockResult};

use super::lock_cell::{Exclusive, LockCell, guard_traits};
use crate::Cancelled;
use crate::engine::const_unless_loom;

/// A lock for one holder at a time: [`std::sync::Mutex`], but waiting suspends only the task.
///
/// Waiters get the lock in the order of their arrival, though a running task may [pass them](super) for a
/// moment. It is poisoned when the task that holds it panics, and not when a neighbour on the same worker does.
///
/// # Examples
///
/// ```
/// use withy::sync::Mutex;
///
/// let total = Mutex::new(0);
/// withy::run(|| {
///     withy::scope(|scope| {
///         for _ in 0..10 {
///             scope.spawn(|| {
///                 let mut total = total.lock().unwrap();
///                 withy::yield_now();
///                 *total += 1;
///             });
///         }
///     })
/// });
/// assert_eq!(total.into_inner().unwrap(), 10);
/// ```
///
/// A lock does not let a value that is not `Send` reach another thread:
///
/// ```compile_fail,E0277
/// let lock = withy::sync::Mutex::new(std::rc::Rc::new(0));
/// withy::scope(|scope| drop(scope.spawn(|| drop(lock.lock()))));
/// ```
pub struct Mutex<T: ?Sized> {
    /// Only ever locked exclusively, which is why `T` need not be `Sync`.
    cell: LockCell<T>,
}

#[allow(unsafe_code)]
// SAFETY: it never takes its cell's shared lock, so one thread at a time reaches the data.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

/// Access to the data of a [`Mutex`]. Dropping it unlocks.
///
/// Like std's, it is not `Send`:
///
/// ```compile_fail,E0277
/// static LOCK: withy::sync::Mutex<u8> = withy::sync::Mutex::new(0);
/// let guard = LOCK.lock().unwrap();
/// withy::spawn(move || drop(guard));
/// ```
///
/// And it is `Sync` only if the data is:
///
/// ```compile_fail,E0277
/// let lock = withy::sync::Mutex::new(std::cell::Cell::new(0));
/// let guard = lock.lock().unwrap();
/// withy::scope(|scope| drop(scope.spawn(|| guard.set(1))));
/// ```
#[must_use = "the Mutex unlocks at once if the guard is not kept"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized> {
    held: Exclusive<'a, T>,
    mutex: &'a Mutex<T>,
}

guard_traits!(mut MutexGuard);

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// Unlocks, and gives the mutex for locking again.
    pub(super) fn unlock(guard: Self) -> &'a Mutex<T> {
        guard.mutex
    }
}

impl<T> Mutex<T> {
    const_unless_loom! {
        /// Makes an unlocked mutex.
        pub fn new(value: T) -> Self {
            Self { cell: LockCell::new(value) }
        }
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock, even if the caller is cancelled. Locking it twice waits for ever.
    ///
    /// # Errors
    ///
    /// If the mutex is poisoned. The error holds the guard.
    #[inline]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.cell.result(MutexGuard { held: self.cell.exclusive(), mutex: self })
    }

    /// As [`lock`](Self::lock), but it gives up its place in the queue if the caller is cancelled.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let mutex = withy::sync::Mutex::new(0);
    /// let _held = mutex.lock_cancellable()?.unwrap();
    /// let again = withy::with_timeout(Duration::from_millis(1), || mutex.lock_cancellable());
    /// assert!(again.unwrap_err().is_timeout());
    /// # Ok::<(), withy::Cancelled>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the caller is cancelled before it gets the lock. The inner result is that of `lock`.
    pub fn lock_cancellable(&self) -> Result<LockResult<MutexGuard<'_, T>>, Cancelled> {
        Ok(self.cell.result(MutexGuard { held: self.cell.exclusive_cancellable()?, mutex: self }))
    }

    /// Takes the lock if it is free, and not kept for a waiter.
    ///
    /// # Errors
    ///
    /// `WouldBlock` if it is held or kept, and otherwise `Poisoned` if it is poisoned.
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        self.cell.try_result(self.cell.try_exclusive().map(|held| MutexGuard { held, mutex: self }))
    }

    /// Whether a holder has panicked.
    pub fn is_poisoned(&self) -> bool {
        self.cell.is_poisoned()
    }

    /// Forgets that a holder has panicked.
    pub fn clear_poison(&self) {
        self.cell.clear_poison();
    }

    /// Takes the data out.
    ///
    /// # Errors
    ///
    /// If the mutex is poisoned. The error holds the data.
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
    /// If the mutex is poisoned. The error holds the reference.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.cell.get_mut()
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cell.debug("Mutex", self.cell.try_exclusive().as_deref(), f)
    }
}
