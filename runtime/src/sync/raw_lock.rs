//! The fair readers-writer lock under `Mutex` and `RwLock`, with no data.
//!
//! One word holds the state: `WRITER` or a count of `READER`s, and `QUEUED` exactly while someone
//! waits. `QUEUED` changes only under the queue's lock. While it is set, every newcomer queues, and
//! the last holder to unlock hands the lock to the waiters at the front, and then wakes them.

use std::task::Waker;

use smallvec::SmallVec;

use crate::base::WaitList;
use crate::base::atomic::AtomicUsize;
use crate::base::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::base::{Mutex, const_unless_loom};
use crate::fiber::Cause;
use crate::task;
use crate::wait::{self, queue};

const QUEUED: usize = 1;
const WRITER: usize = 2;
const READER: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Shared,
    Exclusive,
}

impl Access {
    /// The state with one more holder of this kind, if `state` has room for one.
    #[inline]
    fn admit(self, state: usize) -> Option<usize> {
        match self {
            Access::Exclusive => (state == 0).then_some(WRITER),
            Access::Shared => (state & (WRITER | QUEUED) == 0)
                .then(|| state.checked_add(READER).expect("too many read locks on one RwLock")),
        }
    }
}

pub(super) struct RawLock {
    state: AtomicUsize,
    queue: Mutex<WaitList<(Access, Waker)>>,
}

impl RawLock {
    const_unless_loom! {
        pub(super) fn new() -> Self {
            Self { state: AtomicUsize::new(0), queue: Mutex::new(WaitList::new()) }
        }
    }

    #[inline]
    pub(super) fn try_lock(&self, access: Access) -> bool {
        match access {
            Access::Exclusive => self.state.compare_exchange(0, WRITER, Acquire, Relaxed).is_ok(),
            Access::Shared => {
                self.state.fetch_update(Acquire, Relaxed, |state| access.admit(state)).is_ok()
            }
        }
    }

    #[inline]
    pub(super) fn lock(&self, access: Access) {
        // A loop that polls a flag under this lock must let the task that sets the flag run.
        wait::spend_budget_regardless();
        if !self.try_lock(access) {
            self.lock_contended(access);
        }
    }

    #[cold]
    fn lock_contended(&self, access: Access) {
        let waker = task::waker();
        let mut queue = self.queue.lock();
        let enter_or_queue = |state| access.admit(state).or(Some(state | QUEUED));
        let (Ok(before) | Err(before)) = self.state.fetch_update(Acquire, Relaxed, enter_or_queue);
        if access.admit(before).is_some() {
            return;
        }
        let ticket = queue.push((access, waker));
        drop(queue);
        // With no deadline, the wait ends only when the lock has been handed over.
        let _ = queue::wait(
            &self.queue,
            |queue| queue,
            ticket,
            || queue::park_until(Cause::Lock, None),
        );
    }

    /// Gives up an access that the caller holds.
    #[inline]
    pub(super) fn unlock(&self, access: Access) {
        let must_hand_over = match access {
            Access::Exclusive => self.state.compare_exchange(WRITER, 0, Release, Relaxed).is_err(),
            // Acquire, so that the last reader passes the other readers' releases on to the writer.
            Access::Shared => self.state.fetch_sub(READER, AcqRel) == READER | QUEUED,
        };
        if must_hand_over {
            self.hand_over(0);
        }
    }

    /// Turns the caller's exclusive access into a shared one.
    pub(super) fn downgrade(&self) {
        if self.state.compare_exchange(WRITER, READER, Release, Relaxed).is_err() {
            self.hand_over(READER);
        }
    }

    /// Admits as many from the front of the queue as fit beside `holders`. `QUEUED` is set and no
    /// other holder is left, so nobody else changes the state meanwhile.
    #[cold]
    fn hand_over(&self, mut holders: usize) {
        let mut admitted = SmallVec::<[Waker; 1]>::new();
        let mut queue = self.queue.lock();
        while let Some(more) = queue.front().and_then(|(access, _)| access.admit(holders)) {
            holders = more;
            admitted.extend(queue.pop().map(|(_, waker)| waker));
        }
        self.state.store(if queue.is_empty() { holders } else { holders | QUEUED }, Release);
        drop(queue);
        admitted.into_iter().for_each(Waker::wake);
    }
}
