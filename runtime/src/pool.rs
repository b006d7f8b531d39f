//! The blocking pool: threads for work that would hold up a worker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::{Arc, PoisonError};
use std::time::Duration;
use std::{io, mem, panic};

use crate::cancel::{self, Entered};
use crate::primitives::{
    Condvar, Mutex, MutexGuard, lock, thread, wait_timeout, without_unwinding,
};
use crate::scheduler::{Cause, Latch, PoolJob, Reason, Role, Runnable, Team, Watcher};
use crate::task::join::JoinHandle;
use crate::task::{self, Identity};

/// How many jobs may wait for a thread before `spawn_blocking` makes its caller wait too.
const QUEUE_BOUND: usize = 1024;
/// A thread above the minimum ends when it has had no job for this long.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Runs `f` on a thread of the pool, while other tasks go on. It may borrow.
///
/// It is for whatever would hold up the worker: a long computation, a file, a blocking library. It
/// waits for `f` even if the caller is cancelled; [`spawn_blocking`] can be abandoned. On a plain
/// thread it just calls `f`.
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
    let Some(pool) = Pool::current() else { return f() };
    let identity = Identity { role: Role::PoolJob, ..Identity::new(None) };
    #[allow(unsafe_code)]
    // SAFETY: it is `Send`. `submit` drops it if it panics, and otherwise this waits for its end.
    let (job, claim) = unsafe { task::new_task(identity, f) };
    pool.submit(job);
    without_unwinding(|| {
        cancel::wait_for_latch_regardless(&claim.task.0.finished, Cause::Pool.into())
    });
    claim.take().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Starts `f` on a thread of the pool.
///
/// Unlike [`unblock`], this can be abandoned: [`wait`](JoinHandle::wait) for the handle, and drop it if
/// that fails. Cancelling the job makes withy's waits inside it fail, as in a task. The runtime does
/// not end before the job has.
///
/// While 1,024 earlier jobs wait for a thread, this waits too, unless the caller is cancelled.
///
/// # Panics
///
/// On a plain thread, and if the pool has no thread and the system refuses it one.
#[track_caller]
pub fn spawn_blocking<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let pool = Pool::current().expect(
        "cannot spawn a blocking job here: this thread is not running a withy runtime; spawn inside \
         `withy::run`",
    );
    let identity = Identity { role: Role::PoolJob, ..Identity::new(None) };
    #[allow(unsafe_code)]
    // SAFETY: it borrows nothing, and is `Send`.
    let (job, claim) = unsafe { task::new_task(identity, f) };
    if let Some(within_bound) = pool.submit(job) {
        let _ = cancel::wait_for_latch(&within_bound, Cause::Pool.into());
    }
    JoinHandle(claim)
}

thread_local! {
    /// It has no destructor, so that a runtime can start in that of another thread-local.
    static CURRENT: ManuallyDrop<RefCell<Option<Arc<Pool>>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

pub(crate) struct Pool {
    team: Arc<Team>,
    min: usize,
    max: usize,
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Job>,
    threads: Vec<thread::JoinHandle<()>>,
    /// How many of `threads` have a job.
    busy: usize,
    /// The last thread to end for want of work. It joins the one before it.
    leaving: Option<thread::JoinHandle<()>>,
    closed: bool,
}

struct Job {
    task: Runnable,
    /// For a job that came past the bound. Its caller waits for this, holding no more than it did.
    within_bound: Option<Arc<Latch>>,
    _counted: PoolJob,
}

impl Pool {
    pub(crate) fn new(team: Arc<Team>, min: usize, max: usize) -> Arc<Self> {
        Arc::new(Self { team, min, max, state: Mutex::default(), work: Condvar::new() })
    }

    /// Makes this the pool of the calling thread's tasks, while `f` runs.
    pub(crate) fn enter(self: &Arc<Self>, f: impl FnOnce()) {
        CURRENT.with(|current| current.replace(Some(self.clone())));
        f();
        CURRENT.with(|current| current.take());
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with(|current| current.borrow().clone())
    }

    pub(crate) fn team(&self) -> &Arc<Team> {
        &self.team
    }

    pub(crate) fn start_minimum(self: &Arc<Self>) -> io::Result<()> {
        (0..self.min).try_for_each(|_| self.add_thread(&mut lock(&self.state)))
    }

    /// How many threads it has, and how many jobs wait for one.
    pub(crate) fn size(&self) -> (usize, usize) {
        let state = lock(&self.state);
        (state.threads.len(), state.queue.len())
    }

    /// Runs the jobs that are left, and joins every thread.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.closed = true;
        let threads = mem::take(&mut state.threads).into_iter().chain(state.leaving.take());
        drop(state);
        self.work.notify_all();
        threads.for_each(|thread| drop(thread.join()));
    }

    /// Queues `task`. If that is past the bound, gives a latch that is set when it no longer is.
    #[track_caller]
    fn submit(self: &Arc<Self>, task: Runnable) -> Option<Arc<Latch>> {
        let mut state = lock(&self.state);
        let (threads, wanted) = (state.threads.len(), state.busy + state.queue.len() + 1);
        // With some threads, a refusal only means that the job waits its turn.
        if threads < wanted.min(self.max)
            && let Err(error) = self.add_thread(&mut state)
            && threads == 0
        {
            drop(state);
            panic!("{error}");
        }
        let within_bound = (state.queue.len() >= QUEUE_BOUND).then(Arc::<Latch>::default);
        let _counted = PoolJob::new(self.team.clone());
        state.queue.push_back(Job { task, within_bound: within_bound.clone(), _counted });
        drop(state);
        self.work.notify_one();
        within_bound
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let pool = self.clone();
        let builder = thread::Builder::new().name("withy-pool".to_owned());
        let thread = builder.spawn(move || pool.serve()).map_err(|error| {
            let advice = "see `ulimit -u` and `ulimit -v`";
            let message = format!("cannot start a thread for the blocking pool: {error}; {advice}");
            io::Error::new(error.kind(), message)
        })?;
        state.threads.push(thread);
        Ok(())
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        loop {
            if let Some(job) = state.queue.pop_front() {
                state.busy += 1;
                let admitted =
                    state.queue.get_mut(QUEUE_BOUND - 1).and_then(|job| job.within_bound.take());
                drop(state);
                admitted.inspect(|latch| latch.set(Reason::Done));
                without_unwinding(|| job.run());
                state = lock(&self.state);
                state.busy -= 1;
            } else if state.closed {
                return;
            } else if state.threads.len() <= self.min {
                state = self.work.wait(state).unwrap_or_else(PoisonError::into_inner);
            } else {
                let (guard, timed_out) = wait_timeout(&self.work, &self.state, state, KEEP_ALIVE);
                if timed_out && guard.queue.is_empty() && guard.threads.len() > self.min {
                    return Self::leave(guard);
                }
                state = guard;
            }
        }
    }

    fn leave(mut state: MutexGuard<'_, State>) {
        let id = thread::current().id();
        let own = state.threads.extract_if(.., |thread| thread.thread().id() == id).next();
        let previous = mem::replace(&mut state.leaving, own);
        drop(state);
        drop(previous.map(thread::JoinHandle::join));
    }
}

impl Job {
    fn run(self) {
        let cancelled = Arc::<Latch>::default();
        if let Err(reason) = self.task.header().cancelled.watch(Watcher::Latch(cancelled.clone())) {
            cancelled.set(reason);
        }
        let _inside = Entered::latch(&cancelled);
        self.task.run();
    }
}
