//! The readers-writer lock under `Mutex` and `RwLock`, with no data.
//!
//! One word holds the state: `WRITER` or a count of `READER`s, and two flags that change only under the
//! queue's lock. Whoever wants the lock takes it for itself, and a waiter goes through these states:
//!
//! ```text
//!             its turn has come, and the holders leave room
//!   asleep ─────────────────────────────────────────────────▶ woken ────▶ holder
//!      ▲                                                        │
//!      └──────────── a newcomer has taken the lock ─────────────┘
//! ```
//!
//! Waiters are woken in the order of their arrival: one writer, or neighbouring readers together. Until a
//! woken waiter runs, newcomers may pass it. Otherwise each use of a busy lock would cost a switch for ever
//! after one wait. But a waiter is *overdue* once it has waited for `PATIENCE` or has lost its turn, and
//! the flags then keep the lock for it. So nobody loses twice. Nobody reads the clock for a woken waiter until
//! someone else queues, so newcomers may pass it, and those behind it, until its worker gets to it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hint;
use std::task::Waker;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::engine::atomic::AtomicUsize;
use crate::engine::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::engine::{
    Cause, InnerGuard, InnerMutex, Spin, const_unless_loom, may_spin, park_for, park_until,
    spend_budget, spend_budget_regardless,
};
use crate::engine::{LockWait, note_lock_wait};
use crate::{Cancelled, task, time};

/// Every newcomer must queue, and the last holder to unlock must wake the next waiter.
const QUEUED: usize = 1;
/// Overdue readers have been woken, so new writers must queue.
const KEPT_FOR_READERS: usize = 2;
const FLAGS: usize = QUEUED | KEPT_FOR_READERS;
const WRITER: usize = 4;
const READER: usize = 8;

const PATIENCE: Duration = Duration::from_millis(1);
/// Long enough to outlast a holder that the system has interrupted for a moment.
const LONGEST_SPIN: Duration = Duration::from_micros(60);

/// Its value is what one such holder adds to the state.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)]
pub(super) enum Access {
    Shared = READER,
    Exclusive = WRITER,
}

impl Access {
    /// Whether `state` has room for one more holder of this kind.
    #[inline]
    fn fits(self, state: usize) -> bool {
        match self {
            Access::Exclusive => state == 0,
            Access::Shared => state & (WRITER | QUEUED) == 0,
        }
    }
}

pub(super) struct RawLock {
    state: AtomicUsize,
    queue: InnerMutex<Queue>,
}

struct Queue {
    /// By their place in the order of arrival.
    asleep: BTreeMap<u64, Waiter>,
    arrivals: u64,
    /// What the woken waiters will add to the state.
    woken: usize,
    /// The flag that keeps the lock for the woken waiters, or 0 if none of them is overdue.
    keeping: usize,
    /// When the first of the woken waiters becomes overdue.
    due: Option<Instant>,
}

struct Waiter {
    access: Access,
    waker: Waker,
    /// When it becomes overdue. `None` if it has lost its turn.
    due: Option<Instant>,
    node: Option<LockWait>,
}

/// Takes out a waiter, asleep or woken, whose wait has failed, or has panicked in a logger or a subscriber.
struct Abandon<'a> {
    lock: &'a RawLock,
    access: Access,
    place: u64,
}

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        let mut queue = self.lock.queue.lock();
        if queue.asleep.remove(&self.place).is_none() {
            queue.woken -= self.access as usize;
        }
        self.lock.wake_next(queue);
    }
}

impl RawLock {
    const_unless_loom! {
        pub(super) fn new() -> Self {
            let queue = Queue { asleep: BTreeMap::new(), arrivals: 0, woken: 0, keeping: 0, due: None };
            Self { state: AtomicUsize::new(0), queue: InnerMutex::new(queue) }
        }
    }

    /// What names the lock in the search for a deadlock.
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline]
    pub(super) fn try_lock(&self, access: Access) -> bool {
        match access {
            Access::Exclusive => self.state.compare_exchange(0, WRITER, Acquire, Relaxed).is_ok(),
            Access::Shared => self.try_lock_despite(access, 0),
        }
    }

    #[inline]
    fn try_lock_despite(&self, access: Access, flags: usize) -> bool {
        let add = |state: usize| state.checked_add(access as usize).expect("too many read locks");
        let enter = |state| access.fits(state & !flags).then(|| add(state));
        self.state.fetch_update(Acquire, Relaxed, enter).is_ok()
    }

    #[inline]
    pub(super) fn lock(&self, access: Access) {
        // A loop that polls a flag under this lock must let the task that sets the flag run.
        spend_budget_regardless();
        if !self.try_lock(access) {
            // With no deadline, the wait ends only once the caller has the lock.
            let _ = self.lock_contended(access, || park_until(Cause::Lock, None));
        }
    }

    #[inline]
    pub(super) fn lock_cancellable(&self, access: Access) -> Result<(), Cancelled> {
        spend_budget()?;
        if self.try_lock(access) {
            return Ok(());
        }
        self.lock_contended(access, || park_for(Cause::Lock))
    }

    #[cold]
    fn lock_contended<E>(
        &self,
        access: Access,
        mut park: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        if self.spin_for(access, 0) {
            return Ok(());
        }
        let mut due = time::now().checked_add(PATIENCE);
        let mut queue = self.queue.lock();
        queue.arrivals += 1;
        let place = queue.arrivals;
        loop {
            queue.asleep.insert(place, Waiter { access, waker: task::waker(), due, node: None });
            let abandon = Abandon { lock: self, access, place };
            self.sleep(queue, place, &mut park)?;
            std::mem::forget(abandon);
            let is_taken = self.try_lock_despite(access, FLAGS) || self.spin_for(access, FLAGS);
            queue = self.queue.lock();
            queue.woken -= access as usize;
            if is_taken {
                self.wake_next(queue);
                return Ok(());
            }
            due = None;
        }
    }

    /// Parks until the waiter at `place` is woken, or until `park` fails.
    fn sleep<E>(
        &self,
        mut queue: InnerGuard<'_, Queue>,
        place: u64,
        park: &mut impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        // The holder may have left since the caller tried.
        let (wakers, mut cycle) = (self.advance(&mut queue), None);
        if let Some(waiter) = queue.asleep.get_mut(&place) {
            (waiter.node, cycle) = note_lock_wait(self.address());
        }
        drop(queue);
        wakers.into_iter().for_each(Waker::wake);
        if let Some(cycle) = cycle {
            cycle.report();
            // A logger that waits may have used up the wake that ends this wait.
            task::waker().wake();
        }
        loop {
            let parked = park();
            if !self.queue.lock().asleep.contains_key(&place) {
                return Ok(());
            }
            parked?;
        }
    }

    /// Tries again for a while, if the holder may be running on another core, and for as long as no flag
    /// but `despite` is set. A short hold ends sooner than a switch would.
    fn spin_for(&self, access: Access, despite: usize) -> bool {
        std::thread_local!(static SPIN: Spin = const { Spin::new() });
        let is_barred = || self.state.load(Relaxed) & FLAGS & !despite != 0;
        let is_taken = Cell::new(false);
        let is_settled = || {
            // Each try takes the state's cache line from the holder.
            (0..16).for_each(|_| hint::spin_loop());
            is_taken.set(self.try_lock_despite(access, despite));
            is_taken.get() || is_barred()
        };
        if may_spin() && !is_barred() {
            SPIN.with(|spin| spin.for_at_most(LONGEST_SPIN, is_settled));
        }
        is_taken.get()
    }

    /// Gives up an access that the caller holds.
    #[inline]
    pub(super) fn unlock(&self, access: Access) {
        let before = self.state.fetch_sub(access as usize, Release);
        if before & !KEPT_FOR_READERS == access as usize | QUEUED {
            self.made_room();
        }
    }

    /// Turns the caller's exclusive access into a shared one.
    pub(super) fn downgrade(&self) {
        if self.state.fetch_add(READER - WRITER, Release) & QUEUED != 0 {
            self.made_room();
        }
    }

    #[cold]
    fn made_room(&self) {
        self.wake_next(self.queue.lock());
    }

    fn wake_next(&self, mut queue: InnerGuard<'_, Queue>) {
        let wakers = self.advance(&mut queue);
        drop(queue);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Takes out the waiters whose turn has come, for the caller to wake, and brings the flags up to date.
    /// It follows each change of the queue, and each unlock that finds `QUEUED`.
    fn advance(&self, queue: &mut Queue) -> SmallVec<[Waker; 1]> {
        let (mut wakers, mut flags) = (SmallVec::new(), 0);
        if queue.woken == 0 {
            queue.keeping = 0;
        }
        while let Some(first) = queue.asleep.first_entry()
            && first.get().access.fits(queue.woken)
        {
            // The flag is set as the holders are read, so a holder that is still there will see it.
            if !first.get().access.fits(self.state.fetch_or(QUEUED, Relaxed) & !FLAGS) {
                flags = QUEUED;
                break;
            }
            let Waiter { access, waker, due, .. } = first.remove();
            if queue.woken == 0 || due.is_none() {
                queue.due = due;
            }
            queue.woken += access as usize;
            wakers.push(waker);
        }
        if queue.woken != 0 && queue.keeping == 0 && queue.due.is_none_or(|due| due <= time::now())
        {
            queue.keeping = if queue.woken == WRITER { QUEUED } else { KEPT_FOR_READERS };
        }
        flags |= queue.keeping;
        let set_flags = |state| (state & FLAGS != flags).then_some(state & !FLAGS | flags);
        let _ = self.state.fetch_update(Relaxed, Relaxed, set_flags);
        if queue.asleep.is_empty() {
            // An emptied map keeps its last node.
            queue.asleep = BTreeMap::new();
        }
        wakers
    }
}
