//! What the tasks of a scope share.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use crate::engine::base::Mutex;
use crate::engine::base::atomic::{AtomicUsize, Ordering};
use crate::engine::task::Cause;
use crate::engine::wait::{self, Entered};
use crate::engine::wake::{Latch, Reason};

type Payload = Box<dyn Any + Send>;

/// It may outlive the scope, and borrows nothing.
pub(crate) struct Nursery {
    pub(super) cancelled: Arc<Latch>,
    deadline: Option<Instant>,
    /// The body, and the tasks that have not ended. Only a member can add one, so zero is final.
    members: AtomicUsize,
    ended: Latch,
    pub(super) panic: Mutex<Option<Payload>>,
}

impl Nursery {
    pub(super) fn new(cancelled: Arc<Latch>, deadline: Option<Instant>) -> Arc<Self> {
        Arc::new(Self {
            cancelled,
            deadline,
            members: Default::default(),
            ended: Default::default(),
            panic: Default::default(),
        })
    }

    /// Cancels the scope for a panic, and keeps the payload. Any but the first comes back.
    pub(super) fn fail(&self, payload: Payload) -> Option<Payload> {
        let mut first = self.panic.lock();
        if first.is_some() {
            return Some(payload);
        }
        *first = Some(payload);
        drop(first);
        self.cancelled.set(Reason::ScopePanicked);
        None
    }

    /// Waits until it has no member.
    pub(super) fn wait(&self) {
        // Not every region of the caller's is inherited: see `Inheritance`.
        wait::wait_passing_on(&self.ended, Cause::Scope.into(), |reason| {
            self.cancelled.set(reason)
        });
    }
}

/// The scope does not end while this lives.
pub(crate) struct Membership(Arc<Nursery>);

impl Membership {
    pub(super) fn new(nursery: &Arc<Nursery>) -> Self {
        nursery.members.fetch_add(1, Ordering::Relaxed);
        Self(nursery.clone())
    }

    pub(super) fn nursery(&self) -> Arc<Nursery> {
        self.0.clone()
    }

    /// Puts the caller inside the scope's regions.
    pub(super) fn enter(&self) -> (Option<Entered>, Entered) {
        let inside = Entered::latch(&self.0.cancelled);
        (self.0.deadline.map(Entered::deadline), inside)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.0.members.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.0.ended.set(Reason::Done);
        }
    }
}
