//! Scopes: tasks that may borrow, since they end before their caller goes on.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, io, panic, thread};

use super::body::Options;
use super::handle::Task;
use super::join::JoinHandle;
use super::launch::{Place, spawned, start};
use super::nursery::{Membership, Nursery};
use super::panics::{catch, log_panic, resume_panic};
use crate::engine::base::without_unwinding;
use crate::engine::task::Role;
use crate::engine::thread_state::in_callers_span;
use crate::engine::wait::{Cancelled, Entered, Inheritance};
use crate::engine::wake::Reason;
use crate::engine::worker::{Shared, current};

/// Runs `f`, and then waits for every task that was spawned on its [`Scope`]. Those may borrow.
///
/// A scope is a region that holds `f` and the tasks, inside the caller's own regions: a timeout around
/// it, or a cancel of the caller, reaches them all. It waits for them even then. Each task runs in the
/// `tracing` span that it was spawned in.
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
    let cancelled = Arc::default();
    let inheritance = Inheritance::link(&cancelled);
    let scope = Scope {
        nursery: Nursery::new(cancelled, inheritance.deadline),
        role: if inheritance.ends_with_root { Role::Free } else { Role::Bound },
        runtime: current::shared(),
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
            resume_panic(payload)
        }
        None => value.expect("a body that panicked has failed the scope"),
    }
}

/// Spawns tasks that may borrow for `'scope`. See [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    nursery: Arc<Nursery>,
    role: Role,
    runtime: Option<Arc<Shared>>,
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
        spawned(self.spawn_with(Options::new(), f))
    }

    /// Starts a task in this scope, on the caller's worker, so that it need not be `Send`.
    #[track_caller]
    pub fn spawn_local<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + 'scope,
        T: 'scope,
    {
        spawned(self.spawn_local_with(Options::new(), f))
    }

    /// Cancels the scope's body and all its tasks, present and future.
    pub fn cancel(&self) {
        self.nursery.cancelled.set(Reason::Scope);
    }

    #[track_caller]
    pub(crate) fn spawn_with<T: Send + 'scope>(
        &'scope self,
        options: Options,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        let place = Place::AnyWorker(self.runtime.as_ref());
        // SAFETY: it is `Send`, and the scope waits for its members before `'scope` ends.
        unsafe { start(self.enrol(options), place, in_callers_span(f)) }.map(ScopedJoinHandle::new)
    }

    #[track_caller]
    pub(crate) fn spawn_on<T: Send + 'scope>(
        &'scope self,
        worker: usize,
        options: Options,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        // SAFETY: as in `spawn_with`.
        unsafe { start(self.enrol(options), Place::Worker(worker), f) }.map(ScopedJoinHandle::new)
    }

    #[track_caller]
    pub(crate) fn spawn_local_with<T: 'scope>(
        &'scope self,
        options: Options,
        f: impl FnOnce() -> T + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        // SAFETY: it stays on this thread, and the scope waits for its members before `'scope` ends.
        unsafe { start(self.enrol(options), Place::ThisWorker, in_callers_span(f)) }
            .map(ScopedJoinHandle::new)
    }

    pub(crate) fn enrol(&self, options: Options) -> Options {
        // The scope's caller hears only of the end of its own runtime.
        let role = if current::is_in_runtime_other_than(self.runtime.as_deref()) {
            Role::Free
        } else {
            self.role
        };
        Options { role, scope: Some(Membership::new(&self.nursery)), ..options }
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
    fn new(handle: JoinHandle<T>) -> Self {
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
