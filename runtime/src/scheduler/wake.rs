//! Waking a task or a thread, from anywhere.
//!
//! A *wake* is what a `Waker` does: it also makes the next `park` return. A *nudge* only ends the
//! present wait, so that the sleeper looks again at the latches that it watches.

use std::ptr;
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::caller::with_worker;
use super::header::TaskId;
use super::mailbox::{Address, Letter};
use super::parker::Parker;
use super::worker::Worker;

/// Where a started task is: its worker's address, the end of its id, and its slot in the roster.
///
/// A key owns nothing, so a waker is copied and dropped for free, and keeps no runtime alive. A stale
/// key almost always matches no task, and otherwise causes an early wake, which every wait allows for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(u64);

impl Key {
    pub(super) fn new(worker: Address, slot: usize) -> Self {
        Self(u64::from(worker.0) << 48 | slot as u64)
    }

    #[inline]
    pub(super) fn for_task(self, id: TaskId) -> Self {
        Self(self.0 & !(0xffff << 32) | (id.get() & 0xffff) << 32)
    }

    #[inline]
    pub(super) fn slot(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    fn signal(self, is_wake: bool) {
        with_worker(
            #[inline(always)]
            |worker| match worker {
                Some(worker) if worker.member.mailbox.address() == self.home() => {
                    worker.wake_key(self, is_wake);
                }
                _ => self.post(is_wake),
            },
        );
    }

    #[inline(never)]
    fn post(self, is_wake: bool) {
        self.home().mailbox().post(if is_wake { Letter::Wake(self) } else { Letter::Nudge(self) });
    }

    #[inline(always)]
    fn home(self) -> Address {
        Address((self.0 >> 48) as u16)
    }

    #[inline]
    #[allow(unsafe_code)]
    pub(super) fn into_waker(self) -> Waker {
        static VTABLE: RawWakerVTable =
            RawWakerVTable::new(|key| RawWaker::new(key, &VTABLE), wake, wake, |_| ());
        fn wake(key: *const ()) {
            Key(key.addr() as u64).signal(true);
        }
        // SAFETY: the data is a plain number, and `signal` works on any thread at any time.
        unsafe { Waker::new(ptr::without_provenance(self.0 as usize), &VTABLE) }
    }
}

impl Worker {
    #[inline(always)]
    pub(super) fn wake_key(&self, key: Key, is_wake: bool) {
        if let Some(task) = self.fibers.get(key) {
            if is_wake {
                task.woken.set(true)
            } else {
                task.context.all_clear.set(false)
            }
            self.wake(task);
        }
    }
}

/// Someone who can be nudged.
pub(crate) enum Sleeper {
    Task(Key),
    Thread(Arc<Parker>),
}

impl Sleeper {
    #[inline(always)]
    pub(super) fn nudge(self) {
        match self {
            Self::Task(key) => key.signal(false),
            Self::Thread(parker) => parker.signal(false),
        }
    }
}
