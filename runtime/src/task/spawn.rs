//! Starting tasks.
#![allow(unsafe_code)]

use std::io;
use std::panic::Location;

use log::{LevelFilter, trace};

use super::body::{Identity, new_task};
use super::join::JoinHandle;
use super::scope::{Scope, ScopedJoinHandle};
use crate::scheduler::{Runnable, Team, Unstarted, Worker, with_worker};
use crate::stack::Stack;

/// Starts a task, on the worker that has the fewest. It stays there once it has begun to run.
///
/// The task is in none of the caller's regions: cancelling the caller does not cancel it. For that, use
/// a [`scope`](crate::scope).
///
/// ```
/// let sum = withy::run(|| withy::spawn(|| 1 + 2).join());
/// assert_eq!(sum.unwrap(), 3);
/// ```
///
/// What is not `Send` cannot reach another worker:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// withy::run(|| withy::spawn(move || *shared + 1).join());
/// ```
///
/// # Panics
///
/// On a plain thread, where [`Handle::spawn`](crate::Handle::spawn) is the way, and if no stack can be
/// mapped, which [`Builder::spawn`] returns as an error.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    spawned(Builder::new().spawn(f))
}

/// Starts a task on the caller's worker, so that neither it nor its result need be `Send`.
///
/// It panics as [`spawn`] does.
#[inline]
#[track_caller]
pub fn spawn_local<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + 'static,
    T: 'static,
{
    spawned(Builder::new().spawn_local(f))
}

#[inline]
#[track_caller]
pub(crate) fn spawned<H>(handle: io::Result<H>) -> H {
    match handle {
        Ok(handle) => handle,
        Err(error) => panic!("{error}"),
    }
}

/// A task's settings, as [`std::thread::Builder`] has a thread's.
///
/// Its ways to spawn fail if no stack can be mapped, with an error that names the limit, and panic
/// where there is no runtime.
///
/// ```
/// withy::run(|| {
///     let builder = withy::task::Builder::new().name("db".to_owned()).stack_size(64 << 10);
///     let task = builder.spawn(|| ())?;
///     assert_eq!(task.task().name(), Some("db"));
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "it starts no task until a `spawn` method is called"]
pub struct Builder {
    name: Option<String>,
    stack_size: Option<usize>,
}

/// Where a new task may run.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    ThisWorker,
    /// On any worker of the caller's runtime, or of this one if the caller is a plain thread.
    AnyWorker(Option<&'a Team>),
    /// On any worker of this runtime.
    Runtime(&'a Team),
}

impl Builder {
    /// No name, and the runtime's stack size.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the task, for logs, dumps and panics.
    pub fn name(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Sets the size of its stack: see [`Runtime::stack_size`](crate::Runtime::stack_size).
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// Starts the task, as [`spawn`](crate::spawn) does.
    #[inline]
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.spawn_at(Place::AnyWorker(None), f)
    }

    /// Starts the task, as [`spawn_local`](crate::spawn_local) does.
    #[inline]
    #[track_caller]
    pub fn spawn_local<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + 'static,
        T: 'static,
    {
        // SAFETY: it borrows nothing, and stays on this thread.
        unsafe { start(Identity::new(self.name), self.stack_size, Place::ThisWorker, f) }
    }

    /// Starts the task, as [`Scope::spawn`] does.
    #[track_caller]
    pub fn spawn_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        self.spawn_scoped_for(Location::caller(), scope, f)
    }

    /// For a closure, which `#[track_caller]` does not reach into.
    #[track_caller]
    pub(crate) fn spawn_scoped_for<'scope, T: Send + 'scope>(
        self,
        spawned_at: &'static Location<'static>,
        scope: &'scope Scope<'scope, '_>,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        let identity = scope.enrol(Identity { spawned_at, ..Identity::new(self.name) });
        let place = Place::AnyWorker(scope.team());
        // SAFETY: it is `Send`, and the scope waits for its members before `'scope` ends.
        unsafe { start(identity, self.stack_size, place, f) }.map(ScopedJoinHandle::new)
    }

    #[track_caller]
    pub(crate) fn spawn_scoped_local<'scope, T: 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: impl FnOnce() -> T + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        let identity = scope.enrol(Identity::new(self.name));
        // SAFETY: it stays on this thread, and the scope waits for its members before `'scope` ends.
        unsafe { start(identity, self.stack_size, Place::ThisWorker, f) }.map(ScopedJoinHandle::new)
    }

    #[inline]
    #[track_caller]
    pub(crate) fn spawn_at<T: Send + 'static>(
        self,
        place: Place<'_>,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        // SAFETY: it borrows nothing, and is `Send`.
        unsafe { start(Identity::new(self.name), self.stack_size, place, f) }
    }
}

/// # Safety
///
/// The borrows of `f` and its result must last until the task has ended, and both must be `Send` unless
/// the place is `ThisWorker`.
#[inline]
#[track_caller]
unsafe fn start<T>(
    identity: Identity,
    stack_size: Option<usize>,
    place: Place<'_>,
    f: impl FnOnce() -> T,
) -> io::Result<JoinHandle<T>> {
    // SAFETY: the caller's promise.
    let (task, claim) = unsafe { new_task(identity, f) };
    let launched = with_worker(|worker| {
        // The usual case, apart so that it inlines.
        if let (Some(worker), Place::ThisWorker | Place::AnyWorker(_)) = (worker, place)
            && log::max_level() < LevelFilter::Trace
            && let Some(stack) =
                worker.try_reserve_stack(stack_size.unwrap_or(worker.team.stack_size))
        {
            hand_to(worker, Unstarted { task, stack }, place);
            return Ok(());
        }
        launch(worker, task, stack_size, place)
    });
    match launched {
        Ok(()) => Ok(JoinHandle(claim)),
        // The closure is dropped out here, since its destructors are a user's code.
        Err((_task, Some(error))) => Err(error),
        Err((_task, None)) => panic!(
            "cannot spawn a task here: this thread is not running a withy runtime; spawn inside \
             `withy::run`, or through a `withy::Handle`"
        ),
    }
}

#[inline(always)]
fn hand_to(worker: &Worker, task: Unstarted, place: Place<'_>) {
    match place {
        Place::ThisWorker => worker.spawn_here(task),
        _ => worker.spawn_anywhere(task),
    }
}

/// On failure the task comes back, with no error if there is no runtime.
fn launch(
    worker: Option<&Worker>,
    task: Runnable,
    stack_size: Option<usize>,
    place: Place<'_>,
) -> Result<(), (Runnable, Option<io::Error>)> {
    let (worker, team) = match (place, worker) {
        (Place::Runtime(team), _) | (Place::AnyWorker(Some(team)), None) => (None, team),
        (_, Some(worker)) => (Some(worker), &*worker.team),
        (_, None) => return Err((task, None)),
    };
    let size = stack_size.unwrap_or(team.stack_size);
    let stack = match worker.map_or_else(|| Stack::new(size), |worker| worker.reserve_stack(size)) {
        Ok(stack) => stack,
        Err(error) => {
            let who = task.header().name.as_ref().map(|name| format!("task {name:?}"));
            let who = who.as_deref().unwrap_or("a new task");
            let message = format!("cannot map a stack for {who}: {error}");
            return Err((task, Some(io::Error::new(error.kind(), message))));
        }
    };
    trace!("{} is spawned at {}", task.header(), task.header().spawned_at);
    let task = Unstarted { task, stack };
    match worker {
        Some(worker) => hand_to(worker, task, place),
        None => team.place(task).map_err(|refused| (refused.task, Some(runtime_has_ended())))?,
    }
    Ok(())
}

pub(crate) fn runtime_has_ended() -> io::Error {
    io::Error::other("cannot spawn a task: its runtime has ended")
}
