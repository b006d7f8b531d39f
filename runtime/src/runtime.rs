//! Starting a runtime, and ending it with nothing left behind.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;
use std::{io, panic, thread};

use crate::diagnostics::{self, Watchdog};
use crate::pool::Pool;
use crate::scheduler::{self, Kit, Role, Team, Unstarted, Worker, with_worker};
use crate::stack::{self, Stack};
use crate::task::{self, Identity};

/// The root stands in for `main`, so it gets at least the stack that `main` usually has.
const ROOT_STACK_SIZE: usize = 8 << 20;

/// Runs `root` as a task, on the calling thread, and gives its result: [`Runtime::run`] with the defaults.
///
/// ```
/// assert_eq!(withy::run(|| 1 + 2), 3);
/// ```
///
/// # Panics
///
/// As [`Runtime::run`] does, and where that would fail.
#[track_caller]
pub fn run<T>(root: impl FnOnce() -> T) -> T {
    match Runtime::new().run(root) {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// The settings of a runtime.
///
/// ```
/// let runtime = withy::Runtime::new().workers(2).stack_size(256 << 10);
/// assert_eq!(runtime.run(|| withy::spawn(|| 3).join().unwrap())?, 3);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` is called"]
pub struct Runtime {
    workers: usize,
    stack_size: usize,
    blocking_threads: (usize, usize),
    stall_warning: Option<Duration>,
    virtual_time: bool,
}

impl Runtime {
    /// The defaults: one worker, which is the calling thread.
    pub fn new() -> Self {
        Self {
            workers: 1,
            stack_size: stack::DEFAULT_SIZE,
            blocking_threads: (0, 256),
            stall_warning: Some(Duration::from_millis(250)),
            virtual_time: false,
        }
    }

    /// Sets how many threads run tasks, the calling one among them. 0 means one for each core.
    pub fn workers(self, count: usize) -> Self {
        Self { workers: count, ..self }
    }

    /// Sets the size of a task's stack. The default is 1 MiB, and the least is 32 KiB.
    ///
    /// A stack takes memory only where it is touched, so a smaller one saves just address space and page
    /// tables. The root gets at least 8 MiB. An overflow names the task and aborts.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: bytes, ..self }
    }

    /// Sets how many threads the pool behind [`unblock`](crate::unblock) has. The default is 0 to 256.
    ///
    /// It grows on demand, and a thread above the minimum ends after a second without work.
    pub fn blocking_threads(self, min: usize, max: usize) -> Self {
        Self { blocking_threads: (min, max), ..self }
    }

    /// Sets how long a task may hold its worker before the log names it. The default is 250 ms.
    ///
    /// `None` also switches off the warning that every task waits on another, and saves a thread.
    pub fn stall_warning(self, after: Option<Duration>) -> Self {
        Self { stall_warning: after, ..self }
    }

    /// Makes time jump to the next timer whenever no task is ready, no pool job is running and no
    /// descriptor is ready. It stands still otherwise.
    ///
    /// It is for tests whose peers are all tasks, and needs one worker. [`time::now`](crate::time::now)
    /// follows it.
    ///
    /// ```
    /// let hour = std::time::Duration::from_secs(3600);
    /// withy::Runtime::new().virtual_time(true).run(|| withy::sleep(hour))??;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn virtual_time(self, on: bool) -> Self {
        Self { virtual_time: on, ..self }
    }

    /// Runs `root` as a task, on the calling thread, and gives its result.
    ///
    /// When the root returns or panics, this cancels the other tasks, and waits for them and for the
    /// pool. To run until no task is left instead, make the root a [`scope`](crate::scope). It leaves no
    /// thread or descriptor behind, and can be called again, or on many threads at once.
    ///
    /// It fails if the settings conflict, or the system refuses a thread, a descriptor or a stack.
    ///
    /// # Panics
    ///
    /// If the root does, and when called inside a task.
    #[track_caller]
    pub fn run<T>(self, root: impl FnOnce() -> T) -> io::Result<T> {
        assert!(
            with_worker(|worker| worker.is_none()),
            "cannot run a withy runtime inside a task: call the function, or `withy::spawn` it"
        );
        let identity = Identity { role: Role::Bound, ..Identity::new(Some("root".to_owned())) };
        let root = || {
            let result = task::catch(root);
            with_worker(|worker| worker.map(Worker::close_runtime));
            result
        };
        #[allow(unsafe_code)]
        // SAFETY: `run_task` runs or drops it on this thread, before it returns.
        let (task, claim) = unsafe { task::new_task(identity, root) };
        let ran = self.run_task(task);
        stack::unmap_unused();
        ran.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start the withy runtime: {error}"))
        })?;
        Ok(claim.take().flatten().unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }

    fn run_task(self, task: scheduler::Runnable) -> io::Result<()> {
        let workers = self.checked_workers()?;
        scheduler::report_overflows();
        diagnostics::name_tasks_in_panics();
        let root = Unstarted { task, stack: Stack::new(self.stack_size.max(ROOT_STACK_SIZE))? };
        let team = Team::new(workers, stack::round_size(self.stack_size), self.virtual_time)?;
        let team = Arc::new(team);
        let (min, max) = self.blocking_threads;
        let mut threads = Threads { pool: Pool::new(team.clone(), min, max), workers: Vec::new() };
        let _watchdog =
            self.stall_warning.map(|after| Watchdog::start(&team, after)).transpose()?;
        threads.pool.start_minimum()?;
        (1..workers).try_for_each(|index| threads.add_worker(index))?;

        let worker = Worker::new(team, 0, Kit::new()?);
        log::trace!("{} is spawned at {}", root.task.header(), root.task.header().spawned_at);
        worker.spawn_here(root);
        threads.pool.enter(|| worker.run());
        Ok(())
    }

    fn checked_workers(&self) -> io::Result<usize> {
        let invalid = |message| Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        let (min, max) = self.blocking_threads;
        if max == 0 || min > max {
            return invalid(format!("blocking_threads({min}, {max}) needs 0 < max and min <= max"));
        }
        match self.workers {
            1 => Ok(1),
            count if self.virtual_time => {
                invalid(format!("virtual time needs workers(1), and this has workers({count})"))
            }
            0 => Ok(thread::available_parallelism().map_or(1, NonZero::get)),
            count => Ok(count),
        }
    }
}

impl Default for Runtime {
    fn default() -> Self {
        Self::new()
    }
}

/// The threads that run a user's code. Dropping this ends them, also after a start that failed halfway.
struct Threads {
    pool: Arc<Pool>,
    workers: Vec<thread::JoinHandle<()>>,
}

impl Threads {
    fn add_worker(&mut self, index: usize) -> io::Result<()> {
        let (pool, kit) = (self.pool.clone(), Kit::new()?);
        let work = move || {
            pool.enter(|| Worker::new(pool.team().clone(), index, kit).run());
            pool.team().other_retired();
        };
        self.workers
            .push(thread::Builder::new().name(format!("withy-worker-{index}")).spawn(work)?);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.pool.team().close();
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
        self.pool.close();
    }
}
