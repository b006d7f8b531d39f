//! Which virtual threads wait on which futex. Real threads wait in the kernel, and a wake serves both.
//!
//! A waiter is a node on its own stack, in the queue of its address's bucket, so nothing here
//! allocates: an allocator may use futexes too. Only the holder of the bucket's lock touches a node.
//!
//! ```text
//! queued ── a wake unlinks it and takes its waker ──▶ woken
//!    ├───── a wake marks it ──▶ promised ── `keep_promises`, or its own look ──▶ woken
//!    └───── time is up, and it unlinks itself ──────▶ timed out
//! ```
//!
//! No wake is lost. A waiter counts itself in `queued` and then reads the futex word. A waker has
//! written the word, and then reads `queued`. With a fence in each, one of them sees the other.

use std::cell::Cell;
use std::task::Waker;
use std::{iter, ptr};

use super::lock::Lock;
use super::lock::atomic::{AtomicU32, Ordering, fence};

/// The bits of a waiter that has been promised its wake. No other wake matches them.
const PROMISED: u32 = 0;

pub(super) struct Table {
    buckets: Box<[Bucket]>,
}

#[repr(align(64))]
struct Bucket {
    queue: Lock<Queue>,
    /// The length of the queue, and any waiter that is about to join it.
    queued: AtomicU32,
    /// How many wait in the kernel. It misses those who began before the hooks were on, so it decides
    /// only whom a wake tries first.
    in_kernel: AtomicU32,
}

/// The oldest waiter is first.
struct Queue {
    first: *const Waiter,
    last: *const Waiter,
}

// SAFETY: the nodes go with the queue, and hold nothing that is tied to a thread.
unsafe impl Send for Queue {}

struct Waiter {
    address: usize,
    bits: Cell<u32>,
    /// `Some` for as long as the node is in the queue.
    waker: Cell<Option<Waker>>,
    previous: Cell<*const Waiter>,
    next: Cell<*const Waiter>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    /// The word did not have the expected value.
    Changed,
    Woken,
    TimedOut,
}

impl Table {
    pub(super) fn new(buckets: usize) -> Self {
        let bucket = |_| Bucket {
            queue: Lock::new(Queue { first: ptr::null(), last: ptr::null() }),
            queued: AtomicU32::new(0),
            in_kernel: AtomicU32::new(0),
        };
        Self { buckets: (0..buckets).map(bucket).collect() }
    }

    /// If `word` is `expected`, waits for a wake at its address that shares one of `bits`.
    ///
    /// `park` waits for `waker`, may return early, and says whether any time is left.
    ///
    /// # Safety
    ///
    /// `park` must not unwind.
    pub(super) unsafe fn wait(
        &self,
        word: &AtomicU32,
        expected: u32,
        bits: u32,
        waker: Waker,
        mut park: impl FnMut() -> bool,
    ) -> Outcome {
        let address = ptr::from_ref(word).addr();
        let bucket = self.bucket(address);
        let (previous, next) = (Cell::new(ptr::null()), Cell::new(ptr::null()));
        let (bits, waker) = (Cell::new(bits), Cell::new(Some(waker)));
        let waiter = Waiter { address, bits, waker, previous, next };
        let is_queued = bucket.queue.with(|queue| {
            bucket.queued.fetch_add(1, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            if word.load(Ordering::Relaxed) != expected {
                bucket.queued.fetch_sub(1, Ordering::Relaxed);
                return false;
            }
            // SAFETY: the loop below ends only once the node has left the queue.
            unsafe { queue.push(&waiter) };
            true
        });
        if !is_queued {
            return Outcome::Changed;
        }
        loop {
            let has_time = park();
            let outcome = bucket.queue.with(|queue| {
                let Some(waker) = waiter.waker.take() else { return Some(Outcome::Woken) };
                waiter.waker.set(Some(waker));
                let is_promised = waiter.bits.get() == PROMISED;
                (is_promised || !has_time).then(|| {
                    // SAFETY: it has its waker, so it is in the queue.
                    unsafe { queue.remove(&waiter) };
                    bucket.queued.fetch_sub(1, Ordering::Relaxed);
                    if is_promised { Outcome::Woken } else { Outcome::TimedOut }
                })
            });
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }

    /// Runs `wait`, which waits on `address` in the kernel.
    pub(super) fn wait_in_kernel<T>(&self, address: usize, wait: impl FnOnce() -> T) -> T {
        let in_kernel = &self.bucket(address).in_kernel;
        in_kernel.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let result = wait();
        in_kernel.fetch_sub(1, Ordering::Relaxed);
        result
    }

    /// Wakes up to `limit` waiters, and says how many. `kernel` does the same for real threads.
    ///
    /// Those go first. One of them may be a worker, and a virtual thread that was woken in its place
    /// could be waiting for that very worker.
    ///
    /// With a `courier` it calls no waker. It promises the wakes, and calls that to have them kept.
    pub(super) fn wake(
        &self,
        address: usize,
        bits: u32,
        limit: u32,
        kernel: impl FnOnce(u32) -> u32,
        courier: Option<impl FnOnce()>,
    ) -> u32 {
        let bucket = self.bucket(address);
        let is_meant = |waiter: &Waiter| waiter.address == address && waiter.bits.get() & bits != 0;
        let in_table = |limit| match courier {
            None => bucket.wake(is_meant, limit),
            Some(call) => bucket.promise(is_meant, limit, call),
        };
        fence(Ordering::SeqCst);
        if bucket.in_kernel.load(Ordering::Relaxed) > 0 {
            let woken = kernel(limit);
            return woken + in_table(limit - woken);
        }
        let woken = in_table(limit);
        if woken < limit { woken + kernel(limit - woken) } else { woken }
    }

    /// Makes the wakes that have been promised.
    pub(super) fn keep_promises(&self) {
        for bucket in &self.buckets {
            bucket.wake(|waiter| waiter.bits.get() == PROMISED, u32::MAX);
        }
    }

    fn bucket(&self, address: usize) -> &Bucket {
        // Fibonacci hashing, scaled to the number of buckets.
        let hash = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        &self.buckets[(hash * self.buckets.len()) >> 32]
    }
}

impl Bucket {
    fn promise(&self, is_meant: impl Fn(&Waiter) -> bool, limit: u32, call: impl FnOnce()) -> u32 {
        if self.queued.load(Ordering::Relaxed) == 0 {
            return 0;
        }
        let promised = self.queue.with(|queue| {
            let meant = queue.iter().filter(|waiter| is_meant(waiter)).take(limit as usize);
            meant.inspect(|waiter| waiter.bits.set(PROMISED)).count() as u32
        });
        if promised > 0 {
            call();
        }
        promised
    }

    fn wake(&self, is_meant: impl Fn(&Waiter) -> bool, limit: u32) -> u32 {
        // Without this bound, waiters that keep coming back could keep the loop going.
        let limit = limit.min(self.queued.load(Ordering::Relaxed));
        for woken in 0..limit {
            let waker = self.queue.with(|queue| {
                let waker = queue.take_first(&is_meant)?;
                self.queued.fetch_sub(1, Ordering::Relaxed);
                Some(waker)
            });
            // Outside the lock, since waking may allocate.
            let Some(waker) = waker else { return woken };
            waker.wake();
        }
        limit
    }
}

impl Queue {
    /// # Safety
    ///
    /// `waiter` stays where it is until it has left the queue.
    unsafe fn push(&mut self, waiter: &Waiter) {
        waiter.previous.set(self.last);
        // SAFETY: nodes in the queue are alive.
        match unsafe { self.last.as_ref() } {
            Some(last) => last.next.set(waiter),
            None => self.first = waiter,
        }
        self.last = waiter;
    }

    /// # Safety
    ///
    /// `waiter` is in this queue.
    unsafe fn remove(&mut self, waiter: &Waiter) {
        let (previous, next) = (waiter.previous.get(), waiter.next.get());
        // SAFETY: its neighbours are in the queue too, and so alive.
        unsafe {
            match previous.as_ref() {
                Some(previous) => previous.next.set(next),
                None => self.first = next,
            }
            match next.as_ref() {
                Some(next) => next.previous.set(previous),
                None => self.last = previous,
            }
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Waiter> {
        // SAFETY: nodes in the queue are alive, and none leaves it while it is borrowed.
        unsafe { iter::successors(self.first.as_ref(), |waiter| waiter.next.get().as_ref()) }
    }

    fn take_first(&mut self, is_meant: impl Fn(&Waiter) -> bool) -> Option<Waker> {
        let waiter = ptr::from_ref(self.iter().find(|waiter| is_meant(waiter))?);
        // SAFETY: it is in the queue, and a node that is removed stays alive until it has the lock.
        unsafe {
            self.remove(&*waiter);
            (*waiter).waker.take()
        }
    }
}
