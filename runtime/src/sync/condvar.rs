//! The twin of std's `Condvar`.

use std::sync::{LockResult, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, iter};

use super::mutex::{Mutex, MutexGuard};
use crate::engine::{
    Cause, InnerMutex, WaitList, const_unless_loom, park_for, park_until, wait_in_list,
};
use crate::{Cancelled, task, time};

/// A condition variable: [`std::sync::Condvar`], but waiting suspends only the task.
///
/// Waiters are notified in the order of their arrival. std's waits go on even if the caller is
/// cancelled. Each locks the mutex again before it returns, and fails if that is poisoned; the error
/// holds what the call would have returned.
///
/// # Examples
///
/// ```
/// use withy::sync::{Condvar, Mutex};
///
/// static READY: Mutex<bool> = Mutex::new(false);
/// static CHANGED: Condvar = Condvar::new();
///
/// withy::run(|| {
///     withy::spawn(|| {
///         *READY.lock().unwrap() = true;
///         CHANGED.notify_one();
///     });
///     let ready = CHANGED.wait_while(READY.lock().unwrap(), |ready| !*ready).unwrap();
///     assert!(*ready);
/// });
/// ```
pub struct Condvar {
    waiters: InnerMutex<WaitList<Waker>>,
}

/// Whether a timed wait on a [`Condvar`] ran out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the time ran out.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    const_unless_loom! {
        /// Makes a condition variable with no waiters.
        #[must_use]
        pub fn new() -> Self {
            Self { waiters: InnerMutex::new(WaitList::new()) }
        }
    }

    /// Unlocks the mutex and waits for a notification. None is missed between the two.
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        map_result(self.wait_until(guard, None), |(guard, _)| guard)
    }

    /// Waits for notifications for as long as `condition` holds.
    pub fn wait_while<'a, T, F>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: F,
    ) -> LockResult<MutexGuard<'a, T>>
    where
        F: FnMut(&mut T) -> bool,
    {
        while condition(&mut guard) {
            guard = self.wait(guard)?;
        }
        Ok(guard)
    }

    /// As [`wait`](Self::wait), but it ends if the caller is cancelled.
    ///
    /// # Errors
    ///
    /// If the caller is cancelled before it has the mutex again. The mutex is then not held, and a
    /// notification that the caller had got goes to the next waiter. The inner result is that of `wait`.
    pub fn wait_cancellable<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
    ) -> Result<LockResult<MutexGuard<'a, T>>, Cancelled> {
        let (mutex, notified) = self.unlock_and_wait(guard, || park_for(Cause::Lock));
        notified?;
        mutex.lock_cancellable().inspect_err(|_| self.notify_one())
    }

    /// As [`wait_while`](Self::wait_while), but it ends as [`wait_cancellable`](Self::wait_cancellable)
    /// does.
    pub fn wait_while_cancellable<'a, T, F>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: F,
    ) -> Result<LockResult<MutexGuard<'a, T>>, Cancelled>
    where
        F: FnMut(&mut T) -> bool,
    {
        while condition(&mut guard) {
            match self.wait_cancellable(guard)? {
                Ok(locked) => guard = locked,
                poisoned => return Ok(poisoned),
            }
        }
        Ok(Ok(guard))
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        self.wait_until(guard, time::now().checked_add(timeout))
    }

    /// As [`wait`](Self::wait), for at most `ms` milliseconds. The flag is false if they ran out.
    #[deprecated(note = "use `wait_timeout`, as with std's Condvar")]
    pub fn wait_timeout_ms<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        ms: u32,
    ) -> LockResult<(MutexGuard<'a, T>, bool)> {
        let waited = self.wait_timeout(guard, Duration::from_millis(ms.into()));
        map_result(waited, |(guard, result)| (guard, !result.timed_out()))
    }

    /// As [`wait_while`](Self::wait_while), for at most `timeout` in all. It has timed out only if
    /// `condition` still holds.
    pub fn wait_timeout_while<'a, T, F>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut condition: F,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)>
    where
        F: FnMut(&mut T) -> bool,
    {
        let deadline = time::now().checked_add(timeout);
        while condition(&mut guard) {
            if deadline.is_some_and(|deadline| time::now() >= deadline) {
                return Ok((guard, WaitTimeoutResult(true)));
            }
            (guard, _) = self.wait_until(guard, deadline)?;
        }
        Ok((guard, WaitTimeoutResult(false)))
    }

    /// Wakes the longest waiter, if there is one.
    pub fn notify_one(&self) {
        let first = self.waiters.lock().pop();
        if let Some(waker) = first {
            waker.wake();
        }
    }

    /// Wakes every waiter.
    pub fn notify_all(&self) {
        let mut waiters = self.waiters.lock();
        let all: Vec<_> = iter::from_fn(|| waiters.pop()).collect();
        drop(waiters);
        all.into_iter().for_each(Waker::wake);
    }

    fn wait_until<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        deadline: Option<Instant>,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        let (mutex, notified) = self.unlock_and_wait(guard, || park_until(Cause::Lock, deadline));
        map_result(mutex.lock(), |guard| (guard, WaitTimeoutResult(notified.is_err())))
    }

    /// Joins the waiters before it unlocks, so that no notification falls between the two.
    fn unlock_and_wait<'a, T, E>(
        &self,
        guard: MutexGuard<'a, T>,
        park: impl FnMut() -> Result<(), E>,
    ) -> (&'a Mutex<T>, Result<(), E>) {
        let waker = task::waker();
        let ticket = self.waiters.lock().push(waker);
        let mutex = MutexGuard::unlock(guard);
        (mutex, wait_in_list(&self.waiters, |waiters| waiters, ticket, park).1)
    }
}

/// Changes what a result holds, whether or not it is poisoned.
fn map_result<T, U>(result: LockResult<T>, f: impl FnOnce(T) -> U) -> LockResult<U> {
    match result {
        Ok(held) => Ok(f(held)),
        Err(poisoned) => Err(PoisonError::new(f(poisoned.into_inner()))),
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
