//! Scopes: tasks that may borrow, since they end before their caller goes on.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, panic, thread};

use super::Task;
use super::body::{Identity, catch, log_panic};
use super::join::JoinHandle;
use super::spawn::{Builder, spawned};
use crate::cancel::{self, Cancelled, Entered, Inheritance};
use crate::primitives::atomic::{AtomicUsize, Ordering};
use crate::primitives::{Lock, without_unwinding};
use crate::scheduler::{Caller, Cause, Latch, Reason, Region, Role, Team, with_worker};

type Payload = Box<dyn Any + Send>;

/// Runs `f`, and then waits for every task that was spawned on its [`Scope`]. Those may borrow.
///
/// A scope is a region that holds `f` and the tasks, inside the caller's own regions: a timeout around
/// it, or a cancel of the caller, reaches them all. It waits for them even then.
///
/// ```
/// let (mut left, mut right) = (0, 0);
/// withy::run(|| {
///     withy::scope(|scope| {
///         scope.spawn(|| left += 1);
///         scope.spawn(|| right += 2);
///     })
/// });
/// assert_eq!((left, right), (1, 2));
/// ```
///
/// A task cannot borrow what ends before the scope does, and its handle cannot leave:
///
/// ```compile_fail,E0373
/// withy::scope(|scope| {
///     let brief = 1;
///     scope.spawn(|| brief + 1);
/// });
/// ```
///
/// ```compile_fail
/// let handle = withy::scope(|scope| scope.spawn(|| 1));
/// ```
///
/// # Panics
///
/// If `f` panics, or a task does whose handle is dropped without being joined. The rest of the scope
/// is then cancelled, and once it has ended, the first such panic goes on from here.
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let cancelled = Arc::<Latch>::default();
    let inheritance = Caller::with(|caller| Inheritance::link(caller, &cancelled));
    let (ended, panic) = Default::default();
    let (deadline, members) = (inheritance.deadline, AtomicUsize::new(0));
    let scope = Scope {
        nursery: Arc::new(Nursery { cancelled, deadline, members, ended, panic }),
        role: if inheritance.ends_with_root { Role::Free } else { Role::Bound },
        team: with_worker(|worker| worker.map(|worker| worker.team.clone())),
        borrows: PhantomData,
    };
    let nursery = &scope.nursery;

    // The panic is caught first, so that the wait is not in mid-unwind.
    let body = Membership::new(nursery);
    let result = catch(|| {
        let _inside = Entered::latch(&nursery.cancelled);
        f(&scope)
    });
    let (value, second_panic) = match result {
        Ok(value) => (Some(value), None),
        Err(payload) => (None, nursery.fail(payload)),
    };
    drop(body);
    without_unwinding(|| nursery.wait());

    if let Some(payload) = second_panic {
        log_panic(format_args!("the body of a scope that had failed already"), payload);
    }
    let first_panic = nursery.panic.lock().take();
    match first_panic {
        Some(payload) => {
            drop(value);
            panic::resume_unwind(payload)
        }
        None => value.expect("a body that panicked has failed the scope"),
    }
}

/// What the tasks of a scope share. It may outlive the scope, and borrows nothing.
pub(crate) struct Nursery {
    cancelled: Arc<Latch>,
    deadline: Option<Instant>,
    /// The body, and the tasks that have not ended. Only a member can add one, so zero is final.
    members: AtomicUsize,
    ended: Latch,
    panic: Lock<Option<Payload>>,
}

impl Nursery {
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

    fn wait(&self) {
        // Not every region of the caller's is inherited: see `Inheritance`.
        if let Err(Cancelled(reason)) = cancel::wait_for_latch(&self.ended, Cause::Scope.into()) {
            self.cancelled.set(reason);
            cancel::wait_for_latch_regardless(&self.ended, Cause::Scope.into());
        }
    }
}

/// The scope does not end while this lives.
pub(crate) struct Membership(Arc<Nursery>);

impl Membership {
    fn new(nursery: &Arc<Nursery>) -> Self {
        nursery.members.fetch_add(1, Ordering::Relaxed);
        Self(nursery.clone())
    }

    pub(super) fn nursery(&self) -> Arc<Nursery> {
        self.0.clone()
    }

    /// Puts the caller inside the scope's regions.
    pub(super) fn enter(&self) -> (Option<Entered>, Entered) {
        let inside = Entered::latch(&self.0.cancelled);
        (self.0.deadline.map(|deadline| Entered::new(Region::Deadline(deadline))), inside)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.0.members.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.0.ended.set(Reason::Done);
        }
    }
}

/// Spawns tasks that may borrow for `'scope`. See [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    nursery: Arc<Nursery>,
    role: Role,
    team: Option<Arc<Team>>,
    /// Invariant in both, so that neither can shrink.
    borrows: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl panic::RefUnwindSafe for Scope<'_, '_> {}

impl<'scope> Scope<'scope, '_> {
    /// Starts a task in this scope, on any worker. It panics as [`spawn`](crate::spawn) does.
    ///
    /// ```compile_fail,E0277
    /// let count = std::cell::Cell::new(0);
    /// withy::scope(|scope| drop(scope.spawn(|| count.set(1))));
    /// ```
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        spawned(Builder::new().spawn_scoped(self, f))
    }

    /// Starts a task in this scope, on the caller's worker, so that it need not be `Send`.
    #[track_caller]
    pub fn spawn_local<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + 'scope,
        T: 'scope,
    {
        spawned(Builder::new().spawn_scoped_local(self, f))
    }

    /// Cancels the scope's body and all its tasks, present and future.
    pub fn cancel(&self) {
        self.nursery.cancelled.set(Reason::Scope);
    }

    pub(crate) fn enrol(&self, identity: Identity) -> Identity {
        // The scope's caller hears only of the end of its own runtime.
        let is_ours = |team: &_| self.team.as_ref().is_some_and(|ours| Arc::ptr_eq(ours, team));
        let abroad = with_worker(|worker| worker.is_some_and(|worker| !is_ours(&worker.team)));
        let role = if abroad { Role::Free } else { self.role };
        Identity { role, scope: Some(Membership::new(&self.nursery)), ..identity }
    }

    pub(super) fn team(&self) -> Option<&Team> {
        self.team.as_deref()
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cancelled = self.nursery.cancelled.is_set();
        f.debug_struct("Scope").field("cancelled", &cancelled).finish_non_exhaustive()
    }
}

/// A [`JoinHandle`] for a task in a [`scope`].
///
/// A panic that is joined is the joiner's to deal with. Otherwise it fails the scope, once this is dropped.
pub struct ScopedJoinHandle<'scope, T>(JoinHandle<T>, PhantomData<&'scope ()>);

impl<T> ScopedJoinHandle<'_, T> {
    pub(super) fn new(handle: JoinHandle<T>) -> Self {
        Self(handle, PhantomData)
    }

    /// See [`JoinHandle::join`].
    pub fn join(self) -> thread::Result<T> {
        self.0.join()
    }

    /// See [`JoinHandle::wait`].
    pub fn wait(&self) -> Result<(), Cancelled> {
        self.0.wait()
    }

    /// See [`JoinHandle::cancel`].
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// See [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// The task.
    pub fn task(&self) -> &Task {
        self.0.task()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopedJoinHandle").field(self.task()).finish()
    }
}
