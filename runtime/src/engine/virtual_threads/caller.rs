//! What the running task, or a hook in it, may ask about its virtual thread.

use std::cell::Cell;
use std::io;
use std::ptr::{self, NonNull};

use super::own_thread::OwnThread;
use super::task::VirtualTask;
use crate::engine::base::atomic::Ordering::Relaxed;
use crate::engine::driver::Registration;
use crate::engine::sys::Direction;
use crate::engine::task::unpatched;
use crate::engine::worker::current::{self, WORKER};
use crate::engine::worker::{self, Request, Worker};

/// Every `f` in this file runs none of a user's code, and does not suspend.
#[inline]
pub(super) fn with_own<R>(f: impl FnOnce(&VirtualTask) -> R) -> Option<R> {
    // SAFETY: see above.
    unsafe { current::with_fiber(|task| task.virtual_task().map(f)) }?
}

/// Whether the caller is a virtual thread on a TLS block. A signal handler may ask.
#[inline]
pub fn is_on_tls_block() -> bool {
    with_own(|it| it.thread.thread_pointer != 0) == Some(true)
}

/// Whether the caller is a virtual thread that shares its thread-locals with no other task.
#[inline]
pub(crate) fn has_own_locals() -> bool {
    with_own(|it| it.thread.has_one_task()) == Some(true)
}

// Reaching the worker. In a virtual thread, `WORKER` is set only while the worker is borrowed.

/// The caller's worker, of which it may use only what never changes.
#[inline]
pub(crate) fn home() -> Option<*const Worker> {
    with_own(|it| it.worker.get())
}

/// Closes the gate for a virtual thread, which may then use the worker that this gives until
/// [`return_worker`]. Gives null if the caller is away, or is a plain thread.
pub(crate) fn borrow_worker() -> *const Worker {
    let borrow = |it: &VirtualTask| {
        let (turn, worker) = (it.gate_turn.get()?, it.worker.get());
        // SAFETY: a worker outlives its tasks, and its `remote` never changes.
        unsafe { &(*worker).remote }.virtual_threads.gate.close(turn).then_some(worker)
    };
    let worker = with_own(borrow).flatten().unwrap_or(ptr::null());
    WORKER.with(|it| it.set(worker));
    worker
}

pub(crate) fn return_worker() {
    let worker = WORKER.with(|it| it.replace(ptr::null()));
    if let Some(turn) = with_own(|it| it.gate_turn.get()).flatten() {
        // SAFETY: as in `borrow_worker`.
        unsafe { &(*worker).remote }.virtual_threads.gate.open(turn);
    }
}

/// Whether the caller is a virtual thread that has borrowed its worker, and so must not be suspended.
#[inline]
pub(crate) fn is_inside_scheduler() -> bool {
    !WORKER.with(Cell::get).is_null() && home().is_some()
}

/// Whether the caller is the loop of a worker that runs virtual threads, or has borrowed such a worker.
#[inline]
pub(crate) fn is_using_worker() -> bool {
    // SAFETY: the worker is the caller's for now.
    unsafe { WORKER.with(Cell::get).as_ref() }.is_some_and(|it| it.shared.virtual_threads.is_some())
}

// For a task that is away.

pub(crate) fn post_home(message: super::Message) {
    let message = worker::Message::VirtualThreads(message);
    // SAFETY: a worker outlives its tasks, so the message is posted and not dropped.
    unsafe { current::with_home(|home, _| assert!(home.mailbox.post(message).is_ok())) };
}

/// Has the worker arm a socket when it hears of the caller's coming wait. The caller holds an [`Arming`].
#[cold]
pub(crate) fn arm_later(it: &Registration, direction: Direction) -> io::Result<bool> {
    let socket = (NonNull::from(it), direction);
    // A hook in the allocator must not suspend the task while the list is borrowed.
    Ok(unpatched(|| with_own(|it| it.absence.to_arm.borrow_mut().push(socket))).is_some())
}

/// Lasts from before the first `arm` of a wait until its end, so that the worker never hears of a socket
/// that is no longer borrowed.
pub(crate) struct Arming;

impl Arming {
    /// It fails if the worker could not arm one of the sockets.
    #[inline]
    pub(crate) fn end(self) -> io::Result<()> {
        with_own(|it| it.absence.refusal.take()).flatten().map_or(Ok(()), Err)
    }
}

impl Drop for Arming {
    #[inline]
    fn drop(&mut self) {
        with_own(|it| it.absence.to_arm.borrow_mut().clear());
    }
}

// For hooks.

/// Runs a hook's call, which must not unwind. While it waits, no other task of the caller's virtual thread runs.
///
/// The global allocator can call a hook between the moment that one of withy's waits registers its waker and
/// the moment that it parks. If the hook then suspends the virtual thread, it may use up that wait's wake. So
/// after such a suspension, the next wait outside a hook returns at once, and checks its condition again.
#[inline]
pub fn as_hook<T>(call: impl FnOnce() -> T) -> T {
    let before = with_own(|it| it.is_in_hook.replace(true));
    let result = call();
    with_own(|it| it.is_in_hook.set(before == Some(true)));
    result
}

/// Says that the caller is about to block in the kernel, so that its worker is handed off without delay.
///
/// It neither allocates, locks nor suspends, so an allocator or a signal handler may call it.
pub fn entering_kernel() {
    let turn = with_own(|it| (it.absence.has_blocked.set(true), it.gate_turn.get()).1);
    let Some(turn) = turn.flatten() else { return };
    // SAFETY: it only uses atomics and a futex.
    unsafe {
        current::with_home(|home, runtime| {
            let it = &home.virtual_threads;
            if it.gate.turn() == Some(turn) && it.blocking_turn.swap(turn, Relaxed) != turn {
                runtime.clock.watchdog.nudge();
            }
        });
    }
}

/// Whether the caller is a virtual thread that has a kernel thread to itself.
#[inline]
pub fn is_pinned() -> bool {
    with_own(|it| it.thread.own.get().is_some()) == Some(true)
}

/// Moves the caller, a virtual thread that is not pinned and may be suspended, to a thread of its own.
pub(crate) fn pin() -> io::Result<()> {
    let runtime = current::shared().expect("the caller is a task");
    let own = OwnThread::start(&runtime, None, None)?;
    with_own(|it| assert!(it.thread.own.set(own).is_ok(), "only the occupant pins"));
    as_hook(|| current::suspend(Request::Yield, None));
    Ok(())
}
