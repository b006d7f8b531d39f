//! Work that would hold up a worker, done on the blocking pool.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Weak};

use crate::engine::base::{thread_local, without_unwinding};
use crate::engine::spawn::join::JoinHandle;
use crate::engine::spawn::{self, Options, spawned};
use crate::engine::task::{Ambient, Cause, Role, Runnable, Shield, unpatched};
use crate::engine::thread_state::in_callers_span;
use crate::engine::wait::{self, Cancelled, Entered};
use crate::engine::wake::{Latch, Reason};
use crate::engine::worker::{PoolJob, Shared, current};

thread_local! {
    /// The runtime whose pool this thread belongs to, from its first job on.
    static POOL_OWNER: RefCell<Weak<Shared>> = RefCell::default();
}

/// Runs `f` on a thread of the pool, while other tasks go on. It may borrow.
///
/// It is for whatever would hold up the worker: a long computation, a file, a blocking library. It
/// waits for `f` even if the caller is cancelled; [`spawn_blocking`] can be abandoned. Only when
/// the end of the root cancels the caller do withy's waits inside `f` fail too; with
/// [`unblock_cancellable`] any cancel reaches them. On a plain thread it just calls `f`.
///
/// ```
/// let numbers = vec![1, 2, 3];
/// let sum: i32 = withy::run(|| withy::unblock(|| numbers.iter().sum()));
/// assert_eq!(sum, 6);
/// ```
///
/// # Panics
///
/// If `f` does, and if the pool has no thread and the system refuses it one.
#[track_caller]
pub fn unblock<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    spawned(try_unblock(|reason| reason == Reason::Shutdown, f))
}

/// As [`unblock`], but `f` runs inside the caller's regions, so it can stop early.
///
/// Once the caller is cancelled, [`is_cancelled`](crate::is_cancelled) says so in `f`, and withy's waits
/// and [`checkpoint`](crate::checkpoint) fail there. [`time::deadline`](crate::time::deadline) gives
/// a limit to pass to a library. This still waits for `f` to return.
///
/// ```
/// use std::time::Duration;
///
/// let numbers = vec![1, 2, 3];
/// let job = || numbers.iter().cycle().try_for_each(|_| withy::checkpoint());
/// let limit = Duration::from_millis(5);
/// let ended = withy::run(|| withy::with_timeout(limit, || withy::unblock_cancellable(job)));
/// assert!(ended.unwrap_err().is_timeout());
/// ```
///
/// # Panics
///
/// As [`unblock`].
#[track_caller]
pub fn unblock_cancellable<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    let deadline = current::shared().and_then(|it| it.on_real_clock(wait::nearest_deadline()?));
    let job = move || {
        let _inside = deadline.map(Entered::deadline);
        f()
    };
    spawned(try_unblock(|_| true, job))
}

/// Runs `f` on the pool, and cancels it when the caller is cancelled for a reason that `passes`. It
/// fails if the pool has no thread and the system refuses it one.
#[track_caller]
fn try_unblock<T: Send>(passes: fn(Reason) -> bool, f: impl FnOnce() -> T + Send) -> io::Result<T> {
    let Some(runtime) = current::shared() else { return Ok(f()) };
    let options = Options { role: Role::Bound, is_pool_job: true, ..Options::new() };
    // SAFETY: it is `Send`. `submit` drops it if it fails, and otherwise this waits for its end.
    let (job, claim) = unsafe { spawn::new_task(options, as_job(&runtime, in_callers_span(f))) };
    let header = &claim.task.0;
    let pass_on = |reason| _ = passes(reason).then(|| header.cancelled.set(reason));
    // The job must not start as if a caller that is cancelled already were not.
    if let Err(Cancelled(reason)) = wait::status() {
        pass_on(reason);
    }
    submit(&runtime, job)?;
    without_unwinding(|| wait::wait_passing_on(&header.finished, Cause::Pool.into(), pass_on));
    Ok(claim.take().unwrap_or_else(|payload| spawn::resume_panic(payload)))
}

/// Makes a call on the pool that waits only for storage. It counts as one that need not wait, so it
/// fails for a cancel only when the caller's budget is spent, and has then done nothing.
pub(crate) fn file_call<T: Send>(call: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    wait::spend_budget()?;
    finish_file_call(call)
}

/// The rest of such a call, for a caller that has spent the budget already.
pub(crate) fn finish_file_call<T: Send>(
    call: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let spent = Ambient::with(|ambient| ambient.spent.get());
    let result = try_unblock(|_| false, call);
    // The wait has renewed the budget, and a cancelled loop of such calls would never run out of it.
    if wait::is_cancelled() {
        Ambient::with(|ambient| ambient.spent.set(spent));
    }
    result?
}

/// Starts `f` on a thread of the pool.
///
/// Unlike [`unblock`], this can be abandoned: [`wait`](JoinHandle::wait) for the handle, and drop it if
/// that fails. Cancelling the job makes withy's waits inside it fail, as in a task, and the end of the root
/// cancels it too. The runtime does not end before the job has.
///
/// While 1,024 earlier jobs wait for a thread, this waits too, unless the caller is cancelled.
///
/// A job may start others, and wait for them. If the pool is full, it is lent one more thread for those.
///
/// # Panics
///
/// On a plain thread that is not the pool's, and if the pool has no thread and the system refuses it one.
#[track_caller]
pub fn spawn_blocking<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let pool_owner = || POOL_OWNER.try_with(|owner| owner.borrow().upgrade()).ok()?;
    let runtime = current::shared().or_else(pool_owner).expect(
        "cannot spawn a blocking job here: this thread is not running a withy runtime; spawn inside \
         `withy::run`",
    );
    spawned(spawn_blocking_in(&runtime, f))
}

/// It fails if the pool has no thread and the system refuses it one.
#[track_caller]
pub(crate) fn spawn_blocking_in<T: Send + 'static>(
    runtime: &Arc<Shared>,
    f: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let options = Options { is_pool_job: true, ..Options::new() };
    // SAFETY: it borrows nothing, and is `Send`.
    let (job, claim) = unsafe { spawn::new_task(options, as_job(runtime, f)) };
    let within_bound = submit(runtime, job)?;
    // A job of shielded clean-up is part of that clean-up.
    if runtime.shutdown.is_closing() && Ambient::with(|it| it.regions.view().shield == Shield::None)
    {
        claim.task.0.cancel_for_shutdown();
    }
    if let Some(within_bound) = within_bound {
        let _ = wait::wait_for_latch(&within_bound, Cause::Pool.into());
    }
    Ok(JoinHandle(claim))
}

/// Lets `f` find its runtime from the pool's thread.
fn as_job<T, F: FnOnce() -> T>(runtime: &Arc<Shared>, f: F) -> impl FnOnce() -> T + use<T, F> {
    let runtime = Arc::downgrade(runtime);
    move || {
        POOL_OWNER.with(|owner| owner.replace(runtime));
        f()
    }
}

fn submit(runtime: &Arc<Shared>, job: Runnable) -> io::Result<Option<Arc<Latch>>> {
    unpatched(|| runtime.pool.submit(PoolJob::new(runtime, job))).map_err(|(_job, error)| error)
}
