//! Getting a new task its stack, its thread-locals and its worker.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use log::Level;

use super::body::{Options, new_task};
use super::join::JoinHandle;
use super::stacks::take_stack;
use crate::engine::task::{Header, Role, Runnable, unpatched};
use crate::engine::virtual_threads::{TlsBlock, VirtualTask};
use crate::engine::worker::{self, Shared, Unstarted, current};

/// Where a new task may run.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    ThisWorker,
    /// On any worker of the caller's runtime, or of this one if the caller is a plain thread.
    AnyWorker(Option<&'a Arc<Shared>>),
    /// The same, with these thread-locals.
    OnBlock(&'a Arc<dyn TlsBlock>),
    /// On the worker of the caller's runtime that has this index. Unless that is the caller's own, another
    /// may steal the task.
    Worker(usize),
    /// On any worker of this runtime.
    Runtime(&'a Arc<Shared>),
}

/// # Safety
///
/// The borrows of `f` and its result must last until the task has ended, and both must be `Send` unless
/// the place is `ThisWorker`.
#[inline]
#[track_caller]
pub(crate) unsafe fn start<T>(
    options: Options,
    place: Place<'_>,
    f: impl FnOnce() -> T,
) -> io::Result<JoinHandle<T>> {
    let stack_size = options.stack_size;
    // SAFETY: the caller's promise.
    let (task, claim) = unsafe { new_task(options, f) };
    let left = match place {
        Place::ThisWorker => current::try_spawn(task, stack_size, true),
        Place::AnyWorker(_) => current::try_spawn(task, stack_size, false),
        _ => Err(task),
    };
    if let Err(task) = left {
        launch(task, stack_size, place)?;
    }
    Ok(JoinHandle(claim))
}

#[track_caller]
fn launch(task: Runnable, stack_size: Option<usize>, place: Place<'_>) -> io::Result<()> {
    let (own, is_local) = (current::shared(), matches!(place, Place::ThisWorker));
    let ((Place::Runtime(runtime), _) | (_, Some(runtime)) | (Place::AnyWorker(Some(runtime)), _)) =
        (place, own.as_ref())
    else {
        panic!(
            "cannot spawn a task here: this thread is not running a withy runtime; spawn inside \
             `withy::run`, or through a `withy::Handle`"
        );
    };
    let stack_size = stack_size.unwrap_or(runtime.stack_size);
    let virtual_task = match place {
        Place::OnBlock(block) => Some(VirtualTask::on_block(block.clone())),
        Place::ThisWorker => VirtualTask::beside_caller()?,
        _ => VirtualTask::new(runtime, task.header(), stack_size)?,
    };
    let stack_size = virtual_task.as_ref().map_or(stack_size, |it| it.fiber_stack_size(stack_size));
    let stack = unpatched(|| take_stack(Some(runtime), stack_size, true));
    let stack = stack.map_err(|error| no_stack(task.header(), &error))?;
    let hold = runtime
        .shutdown
        .hold(task.header().role == Role::Detached)
        .ok_or_else(runtime_has_ended)?;
    let header = task.header();
    runtime.log.log(Level::Trace, format_args!("{header} is spawned at {}", header.spawned_at));
    let task = Unstarted { task, stack, hold, virtual_task };
    match place {
        Place::Runtime(_) => worker::place(runtime, task),
        Place::Worker(index) if current::worker_index() == Some(index) => {
            current::enqueue(runtime, task, true);
        }
        Place::Worker(index) => worker::place_at(runtime, index, task),
        _ => current::enqueue(runtime, task, is_local),
    }
    Ok(())
}

fn no_stack(task: &Header, error: &io::Error) -> io::Error {
    let who = task.name.as_ref().map_or("a new task".to_owned(), |name| format!("task {name:?}"));
    io::Error::new(error.kind(), format!("cannot map a stack for {who}: {error}"))
}

pub(crate) fn runtime_has_ended() -> io::Error {
    io::Error::other("cannot spawn a task: its runtime has ended")
}

#[inline]
#[track_caller]
pub(crate) fn spawned<H>(handle: io::Result<H>) -> H {
    match handle {
        Ok(handle) => handle,
        Err(error) => panic!("{error}"),
    }
}
