//! A round's socket calls, made together in one system call.
//!
//! A task that would make a receive or a send hands it over instead, and is *held*. When the batch is due,
//! its calls are made, and its tasks go on with their turns, ahead of the rest of the round. So a round
//! ends with nobody held, and no poll comes between a call and its task's seeing the outcome. A held task is
//! ready, so a wake or a cancel does not end its call. Its budget runs on, which bounds the round.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::io;
use std::ptr::NonNull;

use crate::engine::sys::{self, Ring, Transfer};

/// A batch is due when it has this many calls. A larger one saves little more, and delays its first reply.
const MOST: usize = 32;

/// `T` is a task.
pub(crate) struct Batch<T> {
    /// `None` if batching is off, or the kernel has refused it.
    ring: RefCell<Option<Ring>>,
    /// Fewer calls than this are cheaper one by one. Without a ring, no batch is large enough.
    least: Cell<usize>,
    held: RefCell<Vec<(T, NonNull<Transfer<'static>>)>>,
    /// The coarse clock at the first call. The batch is due at its next tick, in case tasks compute.
    began: Cell<u64>,
}

impl<T> Batch<T> {
    /// One that takes no calls, until it is started.
    pub(crate) fn new() -> Self {
        Self {
            ring: Default::default(),
            least: Cell::new(usize::MAX),
            held: Default::default(),
            began: Default::default(),
        }
    }

    pub(crate) fn start(&self, least: usize) -> io::Result<()> {
        self.ring.replace(Some(Ring::new(MOST)?));
        self.least.set(least);
        Ok(())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.held.borrow().is_empty()
    }

    /// Whether a call should join, with `turns_left` more turns in the round.
    #[inline]
    pub(crate) fn is_worth_joining(&self, turns_left: usize) -> bool {
        self.held.borrow().len() + 1 + turns_left >= self.least.get()
    }

    /// Adds a call. The caller asks [`is_due`](Self::is_due) between any two, so that they fit the ring.
    ///
    /// # Safety
    ///
    /// `transfer` must stay valid until `task` is given back.
    #[inline]
    pub(crate) unsafe fn hold(&self, task: T, transfer: NonNull<Transfer<'static>>) {
        if self.is_empty() {
            self.began.set(sys::coarse_clock());
        }
        self.held.borrow_mut().push((task, transfer));
    }

    /// Whether it is time to submit a batch that is not empty.
    #[inline]
    pub(crate) fn is_due(&self, turns_left: usize) -> bool {
        turns_left == 0
            || self.held.borrow().len() == MOST
            || self.began.get() != sys::coarse_clock()
    }

    /// Makes the calls, gives the tasks back from the last to the first, and says how many calls it made.
    ///
    /// A task whose call has no outcome makes it itself: there were too few, or the kernel has refused.
    /// After an error batching is off.
    pub(crate) fn submit(&self, give_back: impl FnMut(T)) -> io::Result<usize> {
        let held = self.held.borrow();
        // SAFETY: `hold` was promised that each is valid, and its task does not run meanwhile.
        let transfer = |index: usize| unsafe { held[index].1.cast().as_ref() };
        let ring = self.ring.borrow_mut().take_if(|_| held.len() >= self.least.get());
        let made = match ring.map(|ring| ring.run(held.len(), transfer)) {
            None => Ok(0),
            Some(Ok(ring)) => {
                self.ring.replace(Some(ring));
                Ok(held.len())
            }
            Some(Err(error)) => {
                self.least.set(usize::MAX);
                Err(error)
            }
        };
        drop(held);
        self.dissolve(give_back);
        made
    }

    /// Gives the tasks back as `submit` does, and makes no call.
    pub(crate) fn dissolve(&self, give_back: impl FnMut(T)) {
        self.held.borrow_mut().drain(..).rev().map(|(task, _)| task).for_each(give_back);
    }
}
