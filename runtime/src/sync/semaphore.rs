//! A counting semaphore, whose waits can be cancelled.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use crate::engine::{
    Cause, InnerMutex, WaitList, const_unless_loom, park_for, spend_budget, wait_in_list,
};
use crate::{Cancelled, task};

/// A number of permits, which limits how many tasks do something at once.
///
/// Permits go to waiters in the order of their arrival.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use withy::sync::Semaphore;
///
/// let connections = Semaphore::new(1);
/// withy::run(|| {
///     let first = connections.acquire()?;
///     let second = withy::with_timeout(Duration::from_millis(1), || connections.acquire());
///     assert!(second.unwrap_err().is_timeout());
///     drop(first);
///     connections.acquire().map(drop)
/// })?;
/// # Ok::<(), withy::Cancelled>(())
/// ```
pub struct Semaphore {
    state: InnerMutex<State>,
}

/// No permit is free while someone waits: a returned one goes straight to the first waiter.
struct State {
    free: usize,
    waiters: WaitList<Waker>,
}

impl State {
    fn take_free(&mut self) -> bool {
        let found = self.free > 0;
        self.free -= usize::from(found);
        found
    }
}

/// A permit of a [`Semaphore`]. Dropping it gives it back.
///
/// It cannot outlive the semaphore; an [`OwnedPermit`] can go to any task.
///
/// ```compile_fail,E0597
/// let semaphore = withy::sync::Semaphore::new(1);
/// let permit = semaphore.try_acquire();
/// withy::spawn(move || drop(permit));
/// ```
#[derive(Debug)]
#[must_use = "the permit goes back at once if it is not kept"]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
}

/// A permit that keeps its [`Semaphore`] alive. Dropping it gives it back.
#[derive(Debug)]
#[must_use = "the permit goes back at once if it is not kept"]
pub struct OwnedPermit {
    semaphore: Arc<Semaphore>,
}

impl Semaphore {
    const_unless_loom! {
        /// Makes a semaphore with that many permits.
        #[must_use]
        pub fn new(permits: usize) -> Self {
            Self { state: InnerMutex::new(State { free: permits, waiters: WaitList::new() }) }
        }
    }

    /// Waits for a permit.
    ///
    /// # Errors
    ///
    /// If the caller is cancelled before it is handed one. No permit is lost.
    pub fn acquire(&self) -> Result<Permit<'_>, Cancelled> {
        self.take().map(|()| Permit { semaphore: self })
    }

    /// As [`acquire`](Self::acquire), for a permit that borrows nothing.
    pub fn acquire_owned(self: Arc<Self>) -> Result<OwnedPermit, Cancelled> {
        self.take().map(|()| OwnedPermit { semaphore: self })
    }

    /// Takes a permit if one is free.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        let found = self.state.lock().take_free();
        found.then(|| Permit { semaphore: self })
    }

    fn take(&self) -> Result<(), Cancelled> {
        spend_budget()?;
        let mut state = self.state.lock();
        if state.take_free() {
            return Ok(());
        }
        let ticket = state.waiters.push(task::waker());
        drop(state);
        wait_in_list(&self.state, |state| &mut state.waiters, ticket, || park_for(Cause::Lock)).1
    }

    fn release(&self) {
        let mut state = self.state.lock();
        match state.waiters.pop() {
            Some(waker) => {
                drop(state);
                waker.wake();
            }
            None => state.free += 1,
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.semaphore.release();
    }
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.semaphore.release();
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.state.lock();
        let (free, waiting) = (state.free, state.waiters.len());
        drop(state);
        f.debug_struct("Semaphore").field("free", &free).field("waiting", &waiting).finish()
    }
}
