//! What threads synchronise with: std's types, or loom's when the wake-up protocols are model-checked.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::PoisonError;
use std::time::Duration;

#[cfg(all(test, withy_loom))]
pub(crate) use loom::{
    sync::{Condvar, Mutex, MutexGuard, atomic},
    thread, thread_local,
};
#[cfg(not(all(test, withy_loom)))]
pub(crate) use std::{
    sync::{Condvar, Mutex, MutexGuard, atomic},
    thread, thread_local,
};

/// Makes a constructor `const`, which it cannot be over loom's types.
macro_rules! const_unless_loom {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(all(test, withy_loom)))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(all(test, withy_loom))]
        $(#[$attribute])* $visibility fn $($rest)*
    };
}
pub(crate) use const_unless_loom;

/// Locks a mutex under which nothing panics, so that poison has nothing to say.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits on `condvar` for at most `time`, and says whether that ran out. `guard` is `mutex`'s.
#[cfg(not(all(test, withy_loom)))]
pub(crate) fn wait_timeout<'a, T>(
    condvar: &Condvar,
    _mutex: &'a Mutex<T>,
    guard: MutexGuard<'a, T>,
    time: Duration,
) -> (MutexGuard<'a, T>, bool) {
    let (guard, wait) = condvar.wait_timeout(guard, time).unwrap_or_else(PoisonError::into_inner);
    (guard, wait.timed_out())
}

/// loom's own never runs out. This one always does, before or after whatever other threads do.
#[cfg(all(test, withy_loom))]
pub(crate) fn wait_timeout<'a, T>(
    _condvar: &Condvar,
    mutex: &'a Mutex<T>,
    guard: MutexGuard<'a, T>,
    _time: Duration,
) -> (MutexGuard<'a, T>, bool) {
    drop(guard);
    (lock(mutex), true)
}

/// A lock for a few instructions. Never wait, log or run a user's code under it.
///
/// It costs one atomic operation where std's mutex costs two, and those are most of what a spawn or
/// a message costs.
#[derive(Debug, Default)]
pub(crate) struct Lock<T>(
    #[cfg(not(all(test, withy_loom)))] spin::mutex::SpinMutex<T>,
    #[cfg(all(test, withy_loom))] Mutex<T>,
);

impl<T> UnwindSafe for Lock<T> {}
impl<T> RefUnwindSafe for Lock<T> {}

#[cfg(not(all(test, withy_loom)))]
pub(crate) type LockGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;
#[cfg(all(test, withy_loom))]
pub(crate) type LockGuard<'a, T> = MutexGuard<'a, T>;

#[cfg(not(all(test, withy_loom)))]
impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(spin::mutex::SpinMutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> LockGuard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[cold]
    fn lock_contended(&self) -> LockGuard<'_, T> {
        let mut tries = 0_u32;
        loop {
            match tries {
                0..7 => (0..1 << tries).for_each(|_| std::hint::spin_loop()),
                7..64 => std::thread::yield_now(),
                // A holder of lower priority runs only if this thread sleeps. A condition variable
                // does that on a futex, which `withy-patch` leaves alone.
                _ => {
                    let (never, nap) = (Mutex::new(()), Duration::from_micros(100));
                    drop(Condvar::new().wait_timeout(lock(&never), nap));
                }
            }
            if !self.0.is_locked()
                && let Some(guard) = self.0.try_lock()
            {
                return guard;
            }
            tries = tries.saturating_add(1);
        }
    }
}

#[cfg(all(test, withy_loom))]
impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> LockGuard<'_, T> {
        lock(&self.0)
    }
}

/// Runs `f`, which must reach its end since others borrow from the frames above it. A panic, which
/// could only be the logger's, aborts.
#[inline]
pub(crate) fn without_unwinding<T>(f: impl FnOnce() -> T) -> T {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let abort = Abort;
    let value = f();
    std::mem::forget(abort);
    value
}
