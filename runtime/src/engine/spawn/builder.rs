//! The public ways to start a task.
#![allow(unsafe_code)]

use std::io;

use super::body::Options;
use super::join::JoinHandle;
use super::launch::{Place, spawned, start};
use super::scope::{Scope, ScopedJoinHandle};

/// Starts a task, on the worker that has the fewest. A plain task stays there once it has begun to run.
///
/// Where the tasks from one call have long been joined within microseconds, they start beside their parent.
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
        Self { stack_size: Some(crate::engine::stack::round_size(bytes)), ..self }
    }

    /// Starts the task, as [`spawn`](crate::spawn) does.
    #[inline]
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: it borrows nothing, and is `Send`.
        unsafe { start(self.options(), Place::AnyWorker(None), f) }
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
        unsafe { start(self.options(), Place::ThisWorker, f) }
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
        scope.spawn_with(self.options(), f)
    }

    #[inline]
    #[track_caller]
    pub(crate) fn options(self) -> Options {
        Options { name: self.name, stack_size: self.stack_size, ..Options::new() }
    }
}
