//! A task's header: who it is, whether it is cancelled or finished, and its closure and result.
//!
//! Any thread may hold a header, and for any time, so dropping one drops neither of the last two.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::num::NonZeroU64;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Origin;
use crate::engine::base::{Counted, LeanArc, Mutex, Owners};
use crate::engine::wake::{Latch, Reason};

/// Tells a task from every other that the process has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(NonZeroU64);

impl TaskId {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(unique_number())
    }

    pub(crate) fn get(self) -> u64 {
        self.0.get()
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Each thread takes its numbers in blocks, so that spawning shares nothing between them.
#[inline]
fn unique_number() -> NonZeroU64 {
    const BLOCK: u64 = 1000;
    static BLOCKS: AtomicU64 = AtomicU64::new(0);
    thread_local! {
        static LAST: Cell<u64> = const { Cell::new(0) };
    }
    let mut last = LAST.get();
    if last.is_multiple_of(BLOCK) {
        last = BLOCKS.fetch_add(1, Relaxed) * BLOCK;
    }
    LAST.set(last + 1);
    NonZeroU64::MIN.saturating_add(last)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The runtime cancels it when the root ends.
    Free,
    /// It is cancelled through another, if at all: the root, a scope's task, or a job of `unblock`.
    Bound,
    /// An adopted thread. It is never cancelled, and `run` does not wait for it.
    Detached,
}

pub(crate) struct Header<B: ?Sized = dyn Body> {
    pub(crate) owners: Owners,
    pub(crate) id: TaskId,
    /// The name that it was spawned with, and the one that it has given itself since.
    pub(crate) name: Option<Box<str>>,
    pub(crate) new_name: Mutex<Option<Arc<str>>>,
    pub(crate) spawned_at: Origin,
    pub(crate) role: Role,
    pub(crate) is_pool_job: bool,
    pub(crate) cancelled: Latch,
    pub(crate) finished: Latch,
    pub(crate) body: B,
}

impl<B: ?Sized> RefUnwindSafe for Header<B> {}

// SAFETY: it is always that field.
unsafe impl Counted for Header {
    #[inline]
    fn owners(&self) -> &Owners {
        &self.owners
    }
}

impl Header {
    pub(crate) fn cancel_for_shutdown(&self) {
        if self.role == Role::Free {
            self.cancelled.set(Reason::Shutdown);
        }
    }

    /// Calls `f`, under a lock, with the name that logs and dumps give the task.
    pub(crate) fn with_name<R>(&self, f: impl FnOnce(Option<&str>) -> R) -> R {
        f(self.new_name.lock().as_deref().or(self.name.as_deref()))
    }

    /// As `Display`, for a signal handler: it waits for no lock, and may miss a new name instead.
    pub(crate) fn display_at_once(&self) -> impl fmt::Display {
        self.display_as(self.new_name.try_lock().and_then(|name| name.clone()))
    }

    fn display_as(&self, new_name: Option<Arc<str>>) -> impl fmt::Display {
        fmt::from_fn(move |f| match new_name.as_deref().or(self.name.as_deref()) {
            Some(name) => write!(f, "task {} {name:?}", self.id),
            None => write!(f, "task {}", self.id),
        })
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let new_name = self.new_name.lock().clone();
        self.display_as(new_name).fmt(f)
    }
}

/// A task's closure, and the place for its result.
pub(crate) trait Body: Send + Sync {
    /// Runs the closure and hands its result over. It never unwinds.
    ///
    /// # Safety
    ///
    /// `header` must hold `self`, and the caller must have given up the task's [`Runnable`] for this.
    unsafe fn run(&self, header: &Header);

    /// Tells whoever waits for the task that it has ended. It runs no code of a user's.
    ///
    /// # Safety
    ///
    /// It must be called once, after `run`, with the same header.
    unsafe fn finish(&self, header: &Header);

    /// Drops the closure.
    ///
    /// # Safety
    ///
    /// As for `run`.
    unsafe fn discard(&self);
}

/// The right to run a task's closure, once. Dropping it drops the closure.
pub(crate) struct Runnable(Option<LeanArc<Header>>);

impl Runnable {
    /// # Safety
    ///
    /// There must be no other for this task. It must be run or dropped while the closure's borrows
    /// last, and on this thread unless the closure and its result are `Send`.
    #[inline]
    pub(crate) unsafe fn new(header: LeanArc<Header>) -> Self {
        Self(Some(header))
    }

    #[inline]
    pub(crate) fn header(&self) -> &LeanArc<Header> {
        self.0.as_ref().expect("only consuming methods take it")
    }

    /// Passes the right to whoever gets the header.
    #[inline]
    pub(crate) fn into_header(mut self) -> LeanArc<Header> {
        self.0.take().expect("only consuming methods take it")
    }
}

impl Drop for Runnable {
    #[inline]
    fn drop(&mut self) {
        if let Some(header) = &self.0 {
            // SAFETY: this is the task's `Runnable`, and nobody has taken its right.
            unsafe { header.body.discard() };
        }
    }
}
