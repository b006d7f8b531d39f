//! The lock inside withy. It blocks the thread, so never wait, log or run a user's code under it.

use std::cell::Cell;

#[cfg(not(all(test, withy_loom)))]
pub(crate) use self::real::{Mutex, MutexGuard};
#[cfg(all(test, withy_loom))]
pub(crate) use {self::model::Mutex, loom::sync::MutexGuard};

thread_local! {
    /// How many of these locks the thread holds.
    static HELD: Cell<u32> = const { Cell::new(0) };
}

/// Whether the caller holds one. The global allocator is the only code of a user's that runs then, and
/// the hooks that it calls must neither suspend the caller nor take another.
#[inline]
pub(crate) fn holds_inner_lock() -> bool {
    HELD.get() != 0
}

/// It differs from std's in two ways. No hook of `withy-patch` sees it, so it never suspends a task.
/// And unlocking is a plain store, which halves the atomic operations of a spawn or a message.
#[cfg(not(all(test, withy_loom)))]
#[allow(unsafe_code)]
mod real {
    use std::cell::UnsafeCell;
    use std::ops::{Deref, DerefMut};
    use std::panic::{RefUnwindSafe, UnwindSafe};
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
    use std::time::Duration;

    use super::HELD;
    use crate::engine::sys::{futex_wait, futex_wake};

    /// Nothing orders the two steps of an unlock, so it could miss a thread that has just begun to
    /// sleep. That thread then wakes by itself, after this long.
    const RECHECK: Duration = Duration::from_millis(10);

    #[derive(Default)]
    pub(crate) struct Mutex<T> {
        locked: AtomicU32,
        sleepers: AtomicU32,
        value: UnsafeCell<T>,
    }

    // SAFETY: one thread at a time reaches the value.
    unsafe impl<T: Send> Sync for Mutex<T> {}
    impl<T> UnwindSafe for Mutex<T> {}
    impl<T> RefUnwindSafe for Mutex<T> {}

    impl<T> Mutex<T> {
        pub(crate) const fn new(value: T) -> Self {
            let (locked, sleepers) = (AtomicU32::new(0), AtomicU32::new(0));
            Self { locked, sleepers, value: UnsafeCell::new(value) }
        }

        #[inline]
        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            if self.locked.swap(1, Acquire) != 0 {
                lock_contended(&self.locked, &self.sleepers);
            }
            self.guard()
        }

        #[inline]
        fn guard(&self) -> MutexGuard<'_, T> {
            HELD.set(HELD.get() + 1);
            MutexGuard(self, std::marker::PhantomData)
        }

        pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            (self.locked.swap(1, Acquire) == 0).then(|| self.guard())
        }
    }

    #[cold]
    fn lock_contended(locked: &AtomicU32, sleepers: &AtomicU32) {
        for _ in 0..100 {
            std::hint::spin_loop();
            if locked.load(Relaxed) == 0 && locked.swap(1, Acquire) == 0 {
                return;
            }
        }
        sleepers.fetch_add(1, SeqCst);
        while locked.swap(1, Acquire) != 0 {
            futex_wait(locked, 1, Some(RECHECK));
        }
        sleepers.fetch_sub(1, Relaxed);
    }

    pub(crate) struct MutexGuard<'a, T>(&'a Mutex<T>, std::marker::PhantomData<&'a mut T>);

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            // SAFETY: the lock is held, so every reference to the value borrows this guard.
            unsafe { &*self.0.value.get() }
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            // SAFETY: as in `deref`, and the guard is borrowed mutably.
            unsafe { &mut *self.0.value.get() }
        }
    }

    impl<T> Drop for MutexGuard<'_, T> {
        #[inline]
        fn drop(&mut self) {
            self.0.locked.store(0, Release);
            if self.0.sleepers.load(SeqCst) != 0 {
                futex_wake(&self.0.locked);
            }
            HELD.set(HELD.get() - 1);
        }
    }
}

#[cfg(all(test, withy_loom))]
mod model {
    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> std::panic::RefUnwindSafe for Mutex<T> {}

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }

        pub(crate) fn try_lock(&self) -> Option<loom::sync::MutexGuard<'_, T>> {
            self.0.try_lock().ok()
        }
    }
}
