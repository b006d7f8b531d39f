//! For `withy-patch`, whose hooks stand in for libc's functions and make tasks into virtual threads.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

use crate::engine::base::holds_inner_lock;
use crate::engine::spawn::{self, Options, Place};
use crate::engine::start::{Runtime, host};
use crate::engine::task::{Ambient, Cause, Origin, Role, Waiting};
pub use crate::engine::task::{Grace, Mode, in_mode};
use crate::engine::thread_state;
pub use crate::engine::virtual_threads::NewBlock;
pub use crate::engine::virtual_threads::is_on_tls_block as is_virtual;
use crate::engine::virtual_threads::{self, Locals};
pub use crate::engine::virtual_threads::{TlsBlock, as_hook, entering_kernel, is_pinned};
pub use crate::engine::virtual_threads::{change_signal_mask, is_in_fault_handler, signal_mask};
use crate::engine::wait::{self, Cancelled};
pub use crate::engine::wait::{calls_past_budget, end_turn};
use crate::engine::worker::current;

/// The running task's mode. A generator has its own. Asking is a few loads, and
/// is safe in a signal handler, after a fork and while a thread ends.
///
/// It is `None` where the caller must not be suspended: outside a task, inside the scheduler, under an inner
/// lock, and while a task with no thread-locals of its own unwinds.
#[inline]
pub fn mode() -> Option<Mode> {
    let is_unwinding = || thread::panicking() && !is_virtual() && wait::unwinding();
    let can_suspend = current::is_task()
        && !virtual_threads::is_inside_scheduler()
        && !holds_inner_lock()
        && !is_unwinding();
    // SAFETY: the caller's own ambient is alive.
    unsafe { Ambient::current().as_ref() }.filter(|_| can_suspend).map(|ambient| ambient.mode.get())
}

/// Whether a hook may wake a virtual thread from here. It may not if withy's own code has called it,
/// through the global allocator, in the middle of a change to a worker or under an inner lock.
#[inline]
pub fn may_wake() -> bool {
    !holds_inner_lock() && !virtual_threads::is_using_worker()
}

/// Counts a call against the task's budget, and never yields.
#[inline]
pub fn count_call() {
    wait::is_spent();
}

/// Fails if the caller is cancelled, and gives the grace that its library calls have had since. Unlike a
/// wait that fails, this never yields.
#[inline]
pub fn check_cancel() -> Result<(), (Cancelled, Grace)> {
    wait::status().map(drop).map_err(|why| (why, Ambient::with(|ambient| ambient.grace.get())))
}

/// Keeps `grace` for [`check_cancel`], until the caller is no longer cancelled.
pub fn keep_grace(grace: Grace) {
    Ambient::with(|ambient| {
        ambient.grace.set(grace);
        // Leaving a region resets the grace only after a refusal.
        ambient.refusals.update(|count| count.max(1));
    });
}

/// Notes that the caller is sending on `fd`, so that virtual time waits for those bytes.
#[inline]
pub fn note_send(fd: crate::engine::sys::RawFd) {
    current::note_used(crate::engine::sys::Sock(fd as u32));
}

/// Runs `root` with every task on a block. All workers are threads of their own. It returns when all
/// tasks but the detached ones have ended, and the workers stay for those.
///
/// # Safety
///
/// The hooks must make libc and std take each block for a thread.
#[track_caller]
pub unsafe fn run_on_blocks<T: Send>(
    runtime: Runtime,
    new_block: NewBlock,
    root: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    // SAFETY: both are `Send`.
    unsafe { host::run(runtime.plan(Some(Locals::TlsBlocks(new_block))), root) }
}

/// Runs `root` with a kernel thread for every task. It needs no hooks, and works on every platform.
#[track_caller]
pub fn run_on_kernel_threads<T: Send>(
    runtime: Runtime,
    root: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    // SAFETY: both are `Send`.
    unsafe { host::run(runtime.plan(Some(Locals::KernelThreads)), root) }
}

/// Gives the calling virtual thread a new kernel thread, which is its own from then on and ends with it.
///
/// It suspends the caller once, unless that is pinned already or is no virtual thread. It fails where the
/// caller must not be suspended, and if the system refuses a thread.
pub fn pin() -> io::Result<()> {
    match mode() {
        _ if !is_virtual() || is_pinned() => Ok(()),
        Some(_) => virtual_threads::pin(),
        None => Err(io::ErrorKind::WouldBlock.into()),
    }
}

/// Starts an adopted thread: it is never cancelled, and `run` does not wait for it.
///
/// # Safety
///
/// The caller must be a virtual thread, and `block` one that no task has.
pub unsafe fn spawn_detached(
    block: Arc<dyn TlsBlock>,
    stack_size: usize,
    f: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let (stack_size, spawned_at) = (Some(stack_size), Origin::Std);
    let options = Options { stack_size, spawned_at, role: Role::Detached, ..Options::new() };
    // SAFETY: it borrows nothing, and is `Send`.
    unsafe { spawn::start(options, Place::OnBlock(&block), f) }.map(drop)
}

/// Tells the runtime that a virtual thread is in `exit`, which will now destroy its thread-locals.
pub fn note_exit() {
    thread_state::before_thread_locals_end();
}

/// The address that the caller's thread-locals are found by.
#[inline]
pub fn thread_pointer() -> usize {
    crate::engine::sys::thread_pointer()
}

/// The stack that the caller runs on, if it is a task's or a generator's.
pub fn stack_bounds() -> Option<Range<usize>> {
    // SAFETY: the caller's own ambient is alive.
    unsafe { Ambient::current().as_ref() }.map(|it| it.stack.clone()).filter(|it| !it.is_empty())
}

/// Parks until the caller's waker is woken or `deadline`, whatever is cancelled. It may return early.
/// A dump says that the caller waits for the futex at `address`.
pub fn park_uncancellable(address: usize, deadline: Option<Instant>) {
    wait::park_regardless(Waiting { cause: Cause::Futex, subject: address as u64 }, deadline);
}

/// Keeps virtual time from jumping, until the result is dropped.
pub fn hold_virtual_time() -> impl Send {
    current::shared().map(|runtime| runtime.begin_outside_work())
}
