//! The twin of std's `Once`.

use std::fmt;
use std::sync::PoisonError;

use super::condvar::Condvar;
use super::mutex::{Mutex, MutexGuard};
use crate::engine::atomic::{AtomicBool, Ordering};
use crate::engine::const_unless_loom;

/// Runs an initialiser once: [`std::sync::Once`], but the initialiser may wait, and those who wait
/// for it suspend only their tasks. They wait even if they are cancelled.
///
/// # Examples
///
/// ```
/// static SET_UP: withy::sync::Once = withy::sync::Once::new();
///
/// withy::run(|| {
///     withy::spawn(|| SET_UP.call_once(withy::yield_now));
///     SET_UP.wait();
///     SET_UP.call_once(|| unreachable!());
/// });
/// ```
pub struct Once {
    completed: AtomicBool,
    /// Whether an initialiser has started. It runs under this lock, so whoever gets the lock and
    /// finds the `Once` started but not completed knows that it panicked.
    started: Mutex<bool>,
    /// Notified when an initialiser starts, which moves the callers of `wait` on to the lock.
    starting: Condvar,
}

/// What [`Once::call_once_force`] tells its closure.
#[derive(Debug)]
pub struct OnceState {
    poisoned: bool,
}

impl OnceState {
    /// Whether an earlier initialiser panicked.
    pub fn is_poisoned(&self) -> bool {
        self.poisoned
    }
}

const POISONED: &str = "Once instance has previously been poisoned";

impl Once {
    const_unless_loom! {
        /// Makes a `Once` that has not run.
        #[must_use]
        #[expect(clippy::new_without_default, reason = "std's has none")]
        pub fn new() -> Self {
            Self {
                completed: AtomicBool::new(false),
                started: Mutex::new(false),
                starting: Condvar::new(),
            }
        }
    }

    /// Runs `f` unless an initialiser has run, and returns once one has. A call from inside `f`
    /// waits for ever.
    ///
    /// # Panics
    ///
    /// If `f` does, which poisons the `Once`, and if it is poisoned.
    pub fn call_once<F: FnOnce()>(&self, f: F) {
        self.call_once_force(|state| {
            assert!(!state.poisoned, "{POISONED}");
            f();
        });
    }

    /// As [`call_once`](Self::call_once), but it also runs `f` if the `Once` is poisoned.
    #[inline]
    pub fn call_once_force<F: FnOnce(&OnceState)>(&self, f: F) {
        if self.is_completed() {
            return;
        }
        let mut started = self.lock();
        if !self.is_completed() {
            let state = OnceState { poisoned: std::mem::replace(&mut started, true) };
            self.starting.notify_all();
            f(&state);
            self.completed.store(true, Ordering::Release);
        }
    }

    /// Whether an initialiser has run to its end.
    #[inline]
    pub fn is_completed(&self) -> bool {
        self.completed.load(Ordering::Acquire)
    }

    /// Waits until an initialiser has run to its end.
    ///
    /// # Panics
    ///
    /// If the `Once` is poisoned, or becomes so.
    pub fn wait(&self) {
        self.wait_until(|started| started);
        assert!(self.is_completed(), "{POISONED}");
    }

    /// As [`wait`](Self::wait), but it waits on if the `Once` is poisoned.
    pub fn wait_force(&self) {
        self.wait_until(|_| self.is_completed());
    }

    fn wait_until(&self, enough: impl Fn(bool) -> bool) {
        if !self.is_completed() {
            let mut started = self.lock();
            while !enough(*started) {
                started = self.starting.wait(started).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}
