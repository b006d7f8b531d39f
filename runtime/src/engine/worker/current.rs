//! The caller's own worker and fiber: the only way to them from outside the loop.
//!
//! A generator that emits may be resumed by another task, after this one and its worker have gone. So
//! no code of a user's may run while either is borrowed. The borrows are `unsafe fn`s, and the rest of
//! this file takes and gives plain values.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::time::Instant;
use std::{io, ptr};

use super::fiber::{Fiber, RUNNING, Request, Unstarted, Wait};
use super::key::Key;
use super::mail::post_wake;
use super::placement;
use super::run::Worker;
use super::seat::Seat;
use super::shared::{Remote, Shared};
use super::shutdown::Hold;
use crate::engine::base::{LeanArc, per_thread, without_unwinding};
use crate::engine::driver::Registration;
use crate::engine::stack::Stack;
use crate::engine::sys::{self, Direction, SignalStack, Sock};
use crate::engine::task::{Ambient, Header, Runnable, TaskId};
use crate::engine::thread_state::{self, unwinding};
use crate::engine::virtual_threads;
pub(crate) use crate::engine::virtual_threads::{Arming, has_own_locals, is_on_tls_block};
pub(crate) use crate::engine::virtual_time::note_used;

per_thread! {
    /// The worker that this thread runs, or null.
    pub(crate) static WORKER: Cell<*const Worker> = Cell::new(ptr::null());
}

/// # Safety
///
/// `f` must not run a user's code. That includes a logger, a destructor and a trait method.
#[inline]
pub(crate) unsafe fn with_fiber<R>(f: impl FnOnce(&Fiber) -> R) -> Option<R> {
    // SAFETY: the caller's frame is inside this fiber, and stays there since `f` cannot emit.
    unsafe { RUNNING.get().as_ref() }.map(f)
}

/// `f` is given `None` on a plain thread, and in a task that is away from its worker.
///
/// # Safety
///
/// As for `with_fiber`, and `f` must not suspend.
#[inline(always)]
pub(crate) unsafe fn with_worker<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
    let own = WORKER.with(Cell::get);
    let lent = if own.is_null() { virtual_threads::borrow_worker() } else { ptr::null() };
    // SAFETY: `run` keeps the worker until its tasks have ended, and its loop is waiting for this one.
    let result = f(unsafe { if own.is_null() { lent } else { own }.as_ref() });
    if !lent.is_null() {
        virtual_threads::return_worker();
    }
    result
}

/// Calls `f` with what any thread may use of the caller's worker, even if the caller is away from it.
///
/// # Safety
///
/// As for `with_worker`.
#[inline]
pub(crate) unsafe fn with_home<R>(f: impl FnOnce(&Remote, &Arc<Shared>) -> R) -> Option<R> {
    let mut worker = WORKER.with(Cell::get);
    if worker.is_null() {
        worker = virtual_threads::home()?;
    }
    // SAFETY: a worker outlives its tasks, and these two fields never change.
    Some(unsafe { f(&(*worker).remote, &(*worker).shared) })
}

/// Runs a worker on this thread, until the runtime is over or another thread takes the worker.
pub(crate) fn run(Seat { worker, signal_stack }: Seat, root: Option<Unstarted>) {
    sys::on_fork(leave_runtime);
    virtual_threads::prepare_thread(&worker.shared);
    let (_signal_stack, ambient) = (signal_stack.map(SignalStack::install), Ambient::current());
    worker.remote.thread.set(sys::thread_id().into());
    root.into_iter().for_each(|root| worker.spawn_here(root));
    assert!(WORKER.with(|it| it.replace(&*worker)).is_null(), "a thread is one worker at most");
    // The thread may be unwinding already, which is then no task's doing.
    unwinding::note_switch(None, false);
    without_unwinding(|| worker.run());
    unwinding::forget_switches();
    WORKER.with(|it| it.set(ptr::null()));
    // SAFETY: it is this frame's own.
    unsafe { Ambient::set_current(ambient) };
}

/// Makes the caller a plain thread, so that no other task runs on it again: in the child of a fork,
/// and in an `exit` that is about to destroy the thread-locals that those tasks may have borrowed.
pub(crate) fn leave_runtime() {
    RUNNING.set(ptr::null());
    WORKER.with(|worker| worker.set(ptr::null()));
}

// The caller's fiber.

#[inline]
pub(crate) fn is_task() -> bool {
    !RUNNING.get().is_null()
}

/// The running task's header. A signal handler may ask.
pub(crate) fn header() -> Option<LeanArc<Header>> {
    // SAFETY: it only clones an `Arc`.
    unsafe { with_fiber(|task| task.header().clone()) }
}

#[inline]
pub(crate) fn task_id() -> Option<TaskId> {
    // SAFETY: it only reads a field.
    unsafe { with_fiber(|task| task.header().id) }
}

/// Says whether the task's waker has been woken, and sets that to `woken`.
#[inline]
pub(crate) fn replace_woken(woken: bool) -> Option<bool> {
    // SAFETY: it only changes a field.
    unsafe { with_fiber(|task| task.woken.replace(woken)) }
}

/// A waker for the running task. Its data is the task's key.
#[inline]
pub(crate) fn waker(is_nudge: bool) -> Option<Waker> {
    static VTABLE: RawWakerVTable =
        RawWakerVTable::new(|key| RawWaker::new(key, &VTABLE), wake, wake, |_| ());
    fn wake(key: *const ()) {
        let key = Key(key.addr() as u64);
        // SAFETY: waking and posting run none of a user's code.
        unsafe {
            with_worker(
                #[inline(always)]
                |worker| match worker {
                    Some(worker) => worker.wake_key(key),
                    None => wake_from_outside(key),
                },
            );
        }
    }
    // SAFETY: it only reads a field. The waker's data is a plain number, good on any thread at any time.
    unsafe {
        with_fiber(|task| {
            let key = task.key.get().with_nudge(is_nudge);
            Waker::new(ptr::without_provenance(key.0 as usize), &VTABLE)
        })
    }
}

/// A task that is away from its worker may wake itself, and must find that wake at its very next `park`.
#[inline(never)]
fn wake_from_outside(key: Key) {
    // SAFETY: it only reads a field.
    if unsafe { with_fiber(|task| task.key.get()) } == Some(key) {
        replace_woken(true);
    } else {
        post_wake(key, key.address());
    }
}

/// Notes the sockets of the coming `Request::Any`.
pub(crate) fn set_socks(socks: Vec<(Sock, Direction)>) {
    // SAFETY: it only changes a field.
    unsafe { with_fiber(|task| task.socks.replace(socks)) };
}

/// Suspends the running task, if there is one. `wait` is `None` for a yield.
#[inline(always)]
pub(crate) fn suspend(request: Request, wait: Option<Wait>) {
    // SAFETY: other tasks run during the switch, but not on this stack.
    let Some(task) = (unsafe { RUNNING.get().as_ref() }) else { return };
    thread_state::guard_thread_locals();
    if let Some(Wait { waiting, deadline, socket }) = wait {
        task.status.set_waiting(waiting);
        task.deadline.set(deadline);
        if socket != 0 {
            task.note_footprint(socket);
        }
    } else if request == Request::Yield {
        task.note_stack_pointer();
    }
    // SAFETY: it is the running fiber.
    unsafe { task.switch(request) };
}

// The caller's worker.

pub(crate) fn shared() -> Option<Arc<Shared>> {
    // SAFETY: it only clones an `Arc`.
    unsafe { with_home(|_, shared| shared.clone()) }
}

pub(crate) fn worker_index() -> Option<usize> {
    // SAFETY: it only reads a field.
    unsafe { with_home(|worker, _| worker.index) }
}

pub(crate) fn is_in_runtime_other_than(shared: Option<&Shared>) -> bool {
    // SAFETY: it only compares addresses.
    unsafe {
        with_home(|_, own| shared.is_none_or(|shared| !ptr::eq(shared, &**own))) == Some(true)
    }
}

pub(crate) fn stack_size() -> Option<usize> {
    // SAFETY: it only reads a field.
    unsafe { with_home(|_, shared| shared.stack_size) }
}

/// Whether a lock's holder may be running on another worker, with a core to spare for waiting on it.
#[inline]
pub(crate) fn may_spin() -> bool {
    // SAFETY: it only reads fields.
    unsafe { with_home(|_, shared| shared.may_spin && shared.workers.len() > 1) == Some(true) }
}

#[inline]
pub(crate) fn now() -> Instant {
    // SAFETY: it only reads a clock.
    unsafe { with_home(|_, shared| shared.now()) }.unwrap_or_else(Instant::now)
}

/// Arms a socket for the caller's coming wait: see `Driver::arm`.
#[inline(always)]
pub(crate) fn arm(it: &Registration, direction: Direction, edge_ok: bool) -> io::Result<bool> {
    note_used(it.sock);
    // SAFETY: the driver runs none of a user's code.
    unsafe {
        with_worker(
            #[inline(always)]
            |worker| match worker {
                Some(worker) => worker.driver.arm(it, direction, edge_ok),
                None => virtual_threads::arm_later(it, direction),
            },
        )
    }
}

/// Notes that a read has left nothing in `sock`, and that the worker has not polled since.
#[inline]
pub(crate) fn note_empty(sock: Sock) {
    // SAFETY: as in `arm`.
    unsafe { with_worker(|worker| worker.map(|worker| worker.driver.note_empty(sock))) };
}

/// See `Pace::poll_soon`.
pub(crate) fn poll_soon() {
    // SAFETY: it only changes a field.
    unsafe { with_worker(|worker| worker.map(|worker| worker.pace.poll_soon())) };
}

/// Brings the worker's counts up to date.
pub(crate) fn publish_counts() {
    // SAFETY: it only changes fields.
    unsafe { with_worker(|worker| worker.map(Worker::publish_counts)) };
}

/// Cancels the tasks of the caller's worker, before any of them runs again.
pub(crate) fn begin_closing() {
    // SAFETY: cancelling only wakes.
    unsafe { with_worker(|worker| worker.map(Worker::begin_closing)) };
}

/// A stack from the worker's cache: in reserve for a task, or else for a generator to run on.
pub(crate) fn take_stack(size: usize, is_for_task: bool) -> io::Result<Stack> {
    let take = |worker: Option<&Worker>| match worker {
        Some(worker) if is_for_task => worker.stacks.reserve(size),
        Some(worker) => worker.stacks.take(size),
        None => Stack::new(size).map(|stack| if is_for_task { stack } else { stack.warmed() }),
    };
    // SAFETY: stacks run none of a user's code.
    unsafe { with_worker(take) }
}

pub(crate) fn recycle_stack(stack: Stack) {
    // SAFETY: as in `take_stack`.
    unsafe { with_worker(|worker| worker.map(|worker| worker.stacks.give_back(stack))) };
}

/// Empties the worker's cache of stacks, and gives its index.
pub(crate) fn free_stacks() -> Option<usize> {
    // SAFETY: as in `take_stack`.
    unsafe { with_worker(|worker| worker.inspect(|it| it.free_stacks()).map(|it| it.remote.index)) }
}

/// The fast way to spawn: from a plain task, with a stack at hand, in a runtime that is not closing.
/// Otherwise `task` comes back, for `spawn/launch.rs` to deal with.
#[inline(always)]
pub(crate) fn try_spawn(
    task: Runnable,
    stack_size: Option<usize>,
    is_local: bool,
) -> Result<(), Runnable> {
    // SAFETY: as in `with_worker`. The task is queued or given back, and not dropped.
    let worker = unsafe { WORKER.with(Cell::get).as_ref() };
    let is_usual = |it: &&Worker| {
        it.shared.virtual_threads.is_none()
            && !it.shared.shutdown.is_closing()
            && log::max_level() < log::Level::Trace
    };
    let Some(worker) = worker.filter(is_usual) else { return Err(task) };
    let stack_size = stack_size.unwrap_or(worker.shared.stack_size);
    let Some(stack) = worker.stacks.try_reserve(stack_size) else { return Err(task) };
    worker.spawn(|| Unstarted { task, stack, hold: Hold::ByWorker, virtual_task: None }, is_local);
    Ok(())
}

/// Queues `task` in the caller's runtime, which is `shared`.
pub(crate) fn enqueue(shared: &Shared, task: Unstarted, is_local: bool) {
    // SAFETY: the task is queued, and not dropped.
    unsafe {
        with_worker(|worker| match worker {
            Some(worker) => worker.spawn(|| task, is_local),
            None if is_local => virtual_threads::post_home(virtual_threads::Message::Spawned(task)),
            None => placement::place(shared, task),
        });
    }
}

/// Notes that the caller has joined `task`, which tells where to place the next from its place of spawning.
#[inline]
pub(crate) fn note_join(task: &Header) {
    let note =
        |worker: &&Worker| worker.quick_joins.note_join(task.id, task.spawned_at, Instant::now());
    // SAFETY: it only changes fields.
    unsafe {
        if with_home(|_, shared| shared.workers.len() > 1) == Some(true) && !task.is_pool_job {
            with_worker(|worker| _ = worker.inspect(note));
        }
    }
}
