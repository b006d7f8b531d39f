//! The fair readers-writer lock under `Mutex` and `RwLock`, with no data.
//!
//! One word holds the state: `WRITER` or a count of `READER`s, and `QUEUED` exactly while someone
//! waits. `QUEUED` changes only under the queue's lock. While it is set, every newcomer queues, and
//! only `admit_waiters` adds a holder: it makes the waiters at the front holders, and then wakes
//! them. It is called by whoever may have made room for them: the last holder to unlock, a writer
//! that downgrades, and a waiter that gives up.

use std::cell::Cell;
use std::hint;
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;

use super::deadlock::{self, Node};
use crate::engine::base::atomic::AtomicUsize;
use crate::engine::base::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::engine::base::{Mutex, Spin, WaitList, const_unless_loom};
use crate::engine::spawn;
use crate::engine::task::{Ambient, Cause};
use crate::engine::wait::{self, Cancelled, queue};
use crate::engine::worker::current;

const QUEUED: usize = 1;
const WRITER: usize = 2;
const READER: usize = 4;
/// It outlasts a holder that the system has interrupted for a moment.
const LONGEST_SPIN: Duration = Duration::from_micros(60);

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

struct Waiter {
    access: Access,
    waker: Waker,
    _node: Option<Node>,
}

pub(super) struct RawLock {
    state: AtomicUsize,
    queue: Mutex<WaitList<Waiter>>,
}

impl RawLock {
    const_unless_loom! {
        pub(super) fn new() -> Self {
            Self { state: AtomicUsize::new(0), queue: Mutex::new(WaitList::new()) }
        }
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline]
    fn note_held(&self) {
        Ambient::with(|ambient| ambient.held_locks.insert(self.address()));
    }

    #[inline]
    pub(super) fn try_lock(&self, access: Access) -> bool {
        let is_taken = match access {
            Access::Exclusive => self.state.compare_exchange(0, WRITER, Acquire, Relaxed).is_ok(),
            Access::Shared => {
                self.state.fetch_update(Acquire, Relaxed, |state| access.admit(state)).is_ok()
            }
        };
        is_taken.then(|| self.note_held()).is_some()
    }

    #[inline]
    pub(super) fn lock(&self, access: Access) {
        // A loop that polls a flag under this lock must let the task that sets the flag run.
        wait::spend_budget_regardless();
        if !self.try_lock(access) {
            // With no deadline, the wait ends only when the lock has been handed over.
            let _ = self.lock_contended(access, || queue::park_until(Cause::Lock, None));
        }
    }

    #[inline]
    pub(super) fn lock_cancellable(&self, access: Access) -> Result<(), Cancelled> {
        wait::spend_budget()?;
        if self.try_lock(access) {
            return Ok(());
        }
        self.lock_contended(access, || wait::park_for(Cause::Lock))
    }

    #[cold]
    fn lock_contended<E>(
        &self,
        access: Access,
        park: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        if current::may_spin() && self.spin_for(access) {
            return Ok(());
        }
        let waker = spawn::waker();
        let mut queue = self.queue.lock();
        let enter_or_queue = |state| access.admit(state).or(Some(state | QUEUED));
        let (Ok(before) | Err(before)) = self.state.fetch_update(Acquire, Relaxed, enter_or_queue);
        if access.admit(before).is_none() {
            let (_node, cycle) = deadlock::note_wait(self.address());
            let ticket = queue.push(Waiter { access, waker, _node });
            drop(queue);
            if let Some(cycle) = cycle {
                cycle.report();
                // A logger that waits may have used up the wake that ends this wait.
                spawn::waker().wake();
            }
            let waited = queue::wait(&self.queue, |queue| queue, ticket, park).1;
            waited.inspect_err(|_| self.admit_waiters())?;
        }
        self.note_held();
        Ok(())
    }

    /// Tries again for a while, unless someone is queued. Once one is, every newcomer queues too and each
    /// turn takes a wake, so a busy lock is fifteen times as fast while nobody has to.
    fn spin_for(&self, access: Access) -> bool {
        std::thread_local!(static SPIN: Spin = const { Spin::new() });
        let is_taken = Cell::new(false);
        let is_settled = || {
            // Each look takes the word's cache line from the holder.
            (0..16).for_each(|_| hint::spin_loop());
            let state = self.state.load(Relaxed);
            is_taken.set(access.admit(state).is_some() && self.try_lock(access));
            is_taken.get() || state & QUEUED != 0
        };
        if self.state.load(Relaxed) & QUEUED == 0 {
            SPIN.with(|spin| spin.for_at_most(LONGEST_SPIN, is_settled));
        }
        is_taken.get()
    }

    /// Gives up an access that the caller holds.
    #[inline]
    pub(super) fn unlock(&self, access: Access) {
        Ambient::with(|ambient| ambient.held_locks.remove(self.address()));
        let holder = match access {
            Access::Exclusive => WRITER,
            Access::Shared => READER,
        };
        if self.state.fetch_sub(holder, Release) == holder | QUEUED {
            self.admit_waiters();
        }
    }

    /// Turns the caller's exclusive access into a shared one.
    pub(super) fn downgrade(&self) {
        if self.state.fetch_add(READER - WRITER, Release) & QUEUED != 0 {
            self.admit_waiters();
        }
    }

    /// Admits as many from the front of the queue as fit beside the holders, which may be none.
    #[cold]
    fn admit_waiters(&self) {
        let mut admitted = SmallVec::<[Waker; 1]>::new();
        let mut queue = self.queue.lock();
        while let Some(Waiter { access, .. }) = queue.front() {
            // This acquires for the waiter, which takes the queue's lock before it goes on.
            let enter = |state| Some(access.admit(state & !QUEUED)? | QUEUED);
            if self.state.fetch_update(Acquire, Relaxed, enter).is_err() {
                break;
            }
            admitted.extend(queue.pop().map(|waiter| waiter.waker));
        }
        if queue.is_empty() {
            self.state.fetch_and(!QUEUED, Relaxed);
        }
        drop(queue);
        admitted.into_iter().for_each(Waker::wake);
    }
}
