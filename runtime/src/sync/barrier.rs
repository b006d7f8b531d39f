//! The twin of std's `Barrier`.

use std::task::Waker;
use std::{fmt, iter};

use crate::engine::{
    Cause, InnerMutex, WaitList, const_unless_loom, park_until, spend_budget_regardless,
    wait_in_list,
};
use crate::task;

/// Holds tasks back until enough have arrived: [`std::sync::Barrier`], but waiting suspends only
/// the task. It can be used again and again.
///
/// # Examples
///
/// ```
/// let barrier = withy::sync::Barrier::new(2);
/// withy::run(|| {
///     withy::scope(|scope| {
///         let other = scope.spawn(|| barrier.wait().is_leader());
///         assert_ne!(barrier.wait().is_leader(), other.join().unwrap());
///     })
/// });
/// ```
pub struct Barrier {
    size: usize,
    waiters: InnerMutex<WaitList<Waker>>,
}

/// What [`Barrier::wait`] returns.
#[derive(Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for one of the callers that were let go together.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}

impl Barrier {
    const_unless_loom! {
        /// Makes a barrier that lets callers go in groups of `n`.
        #[must_use]
        pub fn new(n: usize) -> Self {
            Self { size: n, waiters: InnerMutex::new(WaitList::new()) }
        }
    }

    /// Waits until the group is complete, even if the caller is cancelled.
    pub fn wait(&self) -> BarrierWaitResult {
        spend_budget_regardless();
        let mut waiters = self.waiters.lock();
        let is_leader = waiters.len() + 1 >= self.size;
        if is_leader {
            let group: Vec<_> = iter::from_fn(|| waiters.pop()).collect();
            drop(waiters);
            group.into_iter().for_each(Waker::wake);
        } else {
            let ticket = waiters.push(task::waker());
            drop(waiters);
            // With no deadline, it cannot time out.
            let park = || park_until(Cause::Lock, None);
            let _ = wait_in_list(&self.waiters, |waiters| waiters, ticket, park);
        }
        BarrierWaitResult { is_leader }
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier").finish_non_exhaustive()
    }
}
