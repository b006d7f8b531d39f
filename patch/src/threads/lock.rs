//! A lock that the hooks never see, for the code behind them. The futex table takes its atomics from
//! here too, so that its model can put loom's in the place of this file.

use std::cell::UnsafeCell;
pub(super) use std::sync::atomic;

/// glibc's mutex, which makes its futex calls without `syscall`. It blocks the kernel thread.
pub(super) struct Lock<T> {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        Self { mutex: libc::PTHREAD_MUTEX_INITIALIZER.into(), value: value.into() }
    }

    /// `f` must not suspend the task. If it panics, the lock stays taken.
    pub(super) fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the mutex cannot move while it is borrowed, and it guards the value.
        unsafe {
            libc::pthread_mutex_lock(self.mutex.get());
            let result = f(&mut *self.value.get());
            libc::pthread_mutex_unlock(self.mutex.get());
            result
        }
    }
}
