//! The caller's own worker and fiber: the only way to them from outside the loop.
//!
//! A generator that emits may be resumed by another task, after this one and its worker have gone. So
//! no code of a user's may run while either is borrowed. The two borrows are private `unsafe fn`s, and
//! what this file offers instead takes and gives plain values.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::time::{Duration, Instant};
use std::{io, ptr};

use super::fiber::{Fiber, Footprint, RUNNING, Request, Wait};
use super::key::Key;
use super::mail::{Message, mailbox};
use super::placed::Unstarted;
use super::placement;
use super::run::Worker;
use super::seat::Seat;
use super::shared::{Remote, Shared};
use super::shutdown::Hold;
use crate::engine::base::{LeanArc, per_thread, without_unwinding};
use crate::engine::driver::Registration;
use crate::engine::stack::Stack;
use crate::engine::sys::{self, Direction, SignalStack, Sock, Transfer};
use crate::engine::task::{Ambient, Header, Runnable, SharedBlock, TaskId, note_destroyed_locals};
use crate::engine::thread_state::unwinding;

per_thread! {
    /// The worker that this thread runs, or null. In a virtual thread's block it is set only during
    /// `with_worker`.
    static WORKER: Cell<*const Worker> = Cell::new(ptr::null());
}

/// # Safety
///
/// `f` must not run a user's code. That includes a logger, a destructor and a trait method.
#[inline]
unsafe fn with_fiber<R>(f: impl FnOnce(&Fiber) -> R) -> Option<R> {
    // SAFETY: the caller's frame is inside this fiber, and stays there since `f` cannot emit.
    unsafe { RUNNING.get().as_ref() }.map(f)
}

/// `f` is given `None` on a plain thread, and in a virtual thread that has been left behind.
///
/// # Safety
///
/// As for `with_fiber`, and `f` must not suspend.
#[inline(always)]
unsafe fn with_worker<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
    let own = WORKER.with(Cell::get);
    let lent = if own.is_null() { close_gate() } else { ptr::null() };
    // SAFETY: `run` keeps the worker until its tasks have ended. Its loop is waiting for this one, and
    // no other thread can take it over while the gate is closed.
    let result = f(unsafe { if own.is_null() { lent } else { own }.as_ref() });
    if !lent.is_null() {
        open_gate();
    }
    result
}

/// Calls `f` with what any thread may use of the caller's worker, even if that has left it behind.
///
/// # Safety
///
/// As for `with_worker`.
#[inline]
unsafe fn with_home<R>(f: impl FnOnce(&Remote, &Arc<Shared>) -> R) -> Option<R> {
    let mut worker = WORKER.with(Cell::get);
    if worker.is_null() {
        // SAFETY: it only reads a field.
        worker = unsafe { with_fiber(|task| task.worker.get().cast()) }?;
    }
    // SAFETY: a worker outlives its tasks, and these two fields never change.
    Some(unsafe { f(&(*worker).remote, &(*worker).shared) })
}

/// Closes the gate for a virtual thread, which may then use the worker that this gives until `open_gate`.
/// Gives null if the thread has been left behind, or is a plain one.
fn close_gate() -> *const Worker {
    // SAFETY: these only read fields, and use an atomic.
    let worker = unsafe {
        let is_won = |task: &Fiber| with_home(|home, _| home.gate.close(task.turn.get()));
        with_fiber(|task| (is_won(task) == Some(true)).then(|| task.worker.get().cast()))
    };
    let worker = worker.flatten().unwrap_or(ptr::null());
    WORKER.with(|it| it.set(worker));
    worker
}

fn open_gate() {
    WORKER.with(|worker| worker.set(ptr::null()));
    // SAFETY: as in `close_gate`.
    unsafe { with_fiber(|task| with_home(|home, _| home.gate.open(task.turn.get()))) };
}

/// Runs a worker on this thread, until the runtime is over or another thread takes the worker.
pub(crate) fn run(Seat { worker, signal_stack }: Seat, root: Option<Unstarted>) {
    sys::on_fork(leave_runtime);
    if worker.shared.new_block.is_some() {
        // The thread is withy's own, and has inherited its maker's.
        sys::FloatModes::DEFAULT.install();
    }
    let (_signal_stack, ambient) = (signal_stack.map(SignalStack::install), Ambient::current());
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
fn leave_runtime() {
    RUNNING.set(ptr::null());
    WORKER.with(|worker| worker.set(ptr::null()));
}

/// Makes sure that nothing which is suspended now is resumed once this thread's thread-locals are going.
/// A block's destructors are not glibc's to run: `SharedBlock::end_task` and the hook on `exit` see to it.
#[inline]
pub(crate) fn guard_thread_locals() {
    if !is_virtual() {
        sys::before_thread_locals_end(before_thread_locals_end);
    }
}

pub(crate) fn before_thread_locals_end() {
    // A virtual thread that is alone on its block destroys nobody else's, and may still wait meanwhile.
    if !has_own_locals() {
        leave_runtime();
    }
    note_destroyed_locals();
}

// The caller's fiber.

#[inline]
pub(crate) fn is_task() -> bool {
    !RUNNING.get().is_null()
}

#[inline]
pub(crate) fn is_virtual() -> bool {
    // SAFETY: it only reads a field.
    unsafe { with_fiber(Fiber::is_virtual) == Some(true) }
}

/// Whether the caller is a virtual thread that shares its thread-locals with no other task.
#[inline]
pub(crate) fn has_own_locals() -> bool {
    // SAFETY: it only reads a count.
    unsafe { with_fiber(Fiber::has_own_block) == Some(true) }
}

/// Whether the caller is a virtual thread inside `with_worker`, where it must not be suspended.
#[inline]
pub(crate) fn is_inside_scheduler() -> bool {
    !WORKER.with(Cell::get).is_null() && is_virtual()
}

/// Whether the caller is the loop of a worker that runs virtual threads, or one of those in `with_worker`.
#[inline]
pub(crate) fn is_using_worker_of_virtual_threads() -> bool {
    // SAFETY: as in `with_home`.
    unsafe { WORKER.with(Cell::get).as_ref() }.is_some_and(|it| it.shared.new_block.is_some())
}

/// Says whether the task was in a hook's call, and sets that to `is_in_hook`.
#[inline]
pub(crate) fn replace_in_hook(is_in_hook: bool) -> bool {
    // SAFETY: it only changes a field.
    unsafe { with_fiber(|task| task.is_in_hook.replace(is_in_hook)) == Some(true) }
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

pub(crate) fn block() -> Option<Arc<SharedBlock>> {
    // SAFETY: it only clones an `Arc`.
    unsafe { with_fiber(|task| task.block.borrow().clone()) }?
}

/// Says whether the task's waker has been woken, and sets that to `woken`.
#[inline]
pub(crate) fn replace_woken(woken: bool) -> Option<bool> {
    // SAFETY: it only changes a field.
    unsafe { with_fiber(|task| task.woken.replace(woken)) }
}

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
                    None => mailbox(key.address()).post_wake(key.0),
                },
            );
        }
    }
    // SAFETY: it only reads a field. The waker's data is a plain number, good on any thread at any time.
    unsafe {
        with_fiber(|task| {
            Waker::new(
                ptr::without_provenance(task.key.get().with_nudge(is_nudge).0 as usize),
                &VTABLE,
            )
        })
    }
}

/// Notes the sockets of the coming `Request::Any`.
pub(crate) fn set_socks(socks: Vec<(Sock, Direction)>) {
    // SAFETY: it only changes a field.
    unsafe { with_fiber(|task| task.socks.replace(socks)) };
}

/// Notes the call of the coming `Request::Transfer`, if the worker wants one. Says whether it does.
///
/// # Safety
///
/// The caller may make that request only while `transfer` lives.
#[inline]
pub(crate) unsafe fn offer_transfer(transfer: &Transfer<'_>) -> bool {
    let transfer = Some(ptr::NonNull::from(transfer).cast());
    // SAFETY: they only read and change fields.
    unsafe {
        with_worker(|worker| worker.is_some_and(|worker| worker.round.wants_transfer()))
            && with_fiber(|task| task.transfer.set(transfer)).is_some()
    }
}

/// Has the worker run no other task during the coming wait, for `time` at most.
pub(crate) fn keep_worker(time: Duration) {
    // SAFETY: it only changes fields.
    unsafe { with_fiber(|task| (task.is_exclusive.set(true), task.exclusive_for.set(time))) };
}

/// Suspends the running task, if there is one. `wait` is `None` for a yield.
#[inline(always)]
pub(crate) fn suspend(request: Request, wait: Option<Wait>) {
    // SAFETY: other tasks run during the switch, but not on this stack.
    let Some(task) = (unsafe { RUNNING.get().as_ref() }) else { return };
    guard_thread_locals();
    if let Some(Wait { waiting, deadline, socket }) = wait {
        task.status.set_waiting(waiting);
        task.deadline.set(deadline);
        if socket != 0 {
            let (ambient, regions) =
                Ambient::with(|it| (ptr::from_ref(it).addr(), it.regions.address()));
            task.footprint.set(Footprint { stack: sys::stack_pointer(), socket, ambient, regions });
        }
    } else if request == Request::Yield {
        task.footprint.update(|it| Footprint { stack: sys::stack_pointer(), ..it });
    }
    // SAFETY: it is the running fiber.
    unsafe { task.switch(request) };
}

// The caller's worker.

pub(crate) fn shared() -> Option<Arc<Shared>> {
    // SAFETY: it only clones an `Arc`.
    unsafe { with_home(|_, shared| shared.clone()) }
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

/// The worker's count of switches.
pub(crate) fn turn() -> Option<u64> {
    // SAFETY: it only reads a field.
    unsafe { with_worker(|worker| worker.map(Worker::turn)) }
}

#[inline]
pub(crate) fn now() -> Instant {
    // SAFETY: it only reads a clock.
    unsafe { with_home(|_, shared| shared.now()) }.unwrap_or_else(Instant::now)
}

/// See `Driver::arm`. With no worker it gives false.
#[inline(always)]
pub(crate) fn arm(
    registration: &Registration,
    direction: Direction,
    edge_ok: bool,
) -> io::Result<bool> {
    note_used(registration.sock);
    // SAFETY: the driver runs none of a user's code.
    unsafe {
        with_worker(
            #[inline(always)]
            |worker| match worker {
                Some(worker) => worker.driver.arm(registration, direction, edge_ok),
                None => Ok(false),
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

/// Notes that bytes may be in flight from or to `sock`, which virtual time must wait for.
#[inline]
pub(crate) fn note_used(sock: Sock) {
    #[cold]
    fn note(home: &Remote, sock: Sock) {
        // SAFETY: as in `arm`.
        if unsafe { with_worker(|worker| worker.map(|it| it.driver.note_used(sock))) }.is_none() {
            home.mailbox.post(Message::Used(sock));
        }
    }
    // SAFETY: as in `arm`.
    unsafe { with_home(|home, shared| shared.virtual_now.is_some().then(|| note(home, sock))) };
}

/// See `Pace::look_soon`.
pub(crate) fn look_soon() {
    // SAFETY: it only changes a field.
    unsafe { with_worker(|worker| worker.map(|worker| worker.pace.look_soon())) };
}

/// Brings the worker's counts up to date.
pub(crate) fn publish() {
    // SAFETY: it only changes fields.
    unsafe { with_worker(|worker| worker.map(Worker::publish)) };
}

/// Cancels the tasks of the caller's worker, before any of them runs again.
pub(crate) fn begin_closing() {
    // SAFETY: cancelling only wakes.
    unsafe { with_worker(|worker| worker.map(|worker| worker.chores().begin_closing())) };
}

/// A stack from the worker's cache: in reserve for a task, or else for a generator to run on.
pub(crate) fn take_stack(size: usize, is_for_task: bool) -> io::Result<Stack> {
    let take = |worker: Option<&Worker>| match worker {
        Some(worker) if is_for_task => worker.fibers.reserve_stack(size),
        Some(worker) => worker.fibers.take_stack(size),
        None => Stack::new(size).map(|stack| if is_for_task { stack } else { stack.warmed() }),
    };
    // SAFETY: stacks run none of a user's code.
    unsafe { with_worker(take) }
}

pub(crate) fn recycle_stack(stack: Stack) {
    // SAFETY: as in `take_stack`.
    unsafe { with_worker(|worker| worker.map(|worker| worker.fibers.recycle_stack(stack))) };
}

/// Empties the worker's cache of stacks, and gives its index.
pub(crate) fn free_stacks() -> Option<usize> {
    // SAFETY: as in `take_stack`.
    unsafe { with_worker(|worker| worker.map(|it| (it.fibers.free_stacks(), it.remote.index).1)) }
}

/// The usual spawn: by a plain task, in a runtime that is not closing. Otherwise `task` comes back.
#[inline(always)]
pub(crate) fn try_spawn(
    task: Runnable,
    stack_size: Option<usize>,
    is_local: bool,
) -> Result<(), Runnable> {
    let spawn = |worker: Option<&Worker>| {
        let is_usual = |it: &&Worker| {
            it.shared.new_block.is_none()
                && !it.shared.shutdown.is_closing()
                && log::max_level() < log::Level::Trace
        };
        let Some(worker) = worker.filter(is_usual) else { return Err(task) };
        let stack_size = stack_size.unwrap_or(worker.shared.stack_size);
        let Some(stack) = worker.fibers.try_reserve_stack(stack_size) else { return Err(task) };
        enqueue_on(
            worker,
            || Unstarted { task, stack, hold: Hold::ByWorker, block: None },
            is_local,
        );
        Ok(())
    };
    // SAFETY: the task is queued or given back, and not dropped.
    unsafe { with_worker(spawn) }
}

/// Queues `task` in the caller's runtime, which is `shared`.
pub(crate) fn enqueue(shared: &Shared, task: Unstarted, is_local: bool) {
    // SAFETY: the task is queued, and not dropped.
    unsafe {
        with_worker(|worker| match worker {
            Some(worker) => enqueue_on(worker, || task, is_local),
            None if is_local => _ = with_home(|home, _| home.mailbox.post(Message::Spawned(task))),
            None => placement::place(shared, task),
        });
    }
}

#[inline(always)]
fn enqueue_on(worker: &Worker, task: impl FnOnce() -> Unstarted, is_local: bool) {
    let Worker { shared, remote, .. } = worker;
    if is_local || shared.workers.len() == 1 {
        return worker.spawn_here(task());
    }
    let mut task = task();
    if task.hold == Hold::ByWorker {
        shared.shutdown.hold_early(1);
        task.hold = Hold::Early;
    }
    placement::place_from(shared, (remote, &worker.ready, &worker.quick_joins), task);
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
