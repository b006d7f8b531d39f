//! A runtime's settings, and running one.

use std::num::NonZero;
use std::time::Duration;
use std::{io, thread};

use super::host::{self, Plan};
use crate::engine::stack;
use crate::engine::virtual_threads::{Locals, PerRuntime, THREAD_STACK_SIZE};
use crate::engine::worker::Settings;

/// Fewer socket calls than this are cheaper one by one than in a batch.
const LEAST_BATCH: usize = 3;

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
    stack_size: Option<usize>,
    blocking_threads: (usize, usize),
    stall_warning: Option<Duration>,
    virtual_time: bool,
    pub(crate) least_batch: Option<usize>,
    pub(crate) in_order: bool,
}

impl Runtime {
    /// The defaults: one worker, which is the calling thread.
    pub fn new() -> Self {
        Self {
            workers: 1,
            stack_size: None,
            blocking_threads: (0, 256),
            stall_warning: Some(Duration::from_millis(250)),
            virtual_time: false,
            least_batch: None,
            in_order: false,
        }
    }

    /// Sets how many threads run tasks, the calling one among them. 0 means one for each core.
    pub fn workers(self, count: usize) -> Self {
        Self { workers: count, ..self }
    }

    /// Sets the size of a task's stack. The default is 1 MiB, or 2 MiB for a virtual thread. The least is
    /// 32 KiB, or 64 KiB on Windows.
    ///
    /// A stack takes memory only where it is touched, so a smaller one saves just address space and page
    /// tables. The root gets at least 8 MiB. An overflow names the task and aborts.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// Sets how many threads the pool behind [`unblock`](crate::unblock) has. The default is 0 to 256.
    ///
    /// It grows on demand, and a thread above the minimum ends after a second without work.
    pub fn blocking_threads(self, min: usize, max: usize) -> Self {
        Self { blocking_threads: (min, max), ..self }
    }

    /// Sets how long a task may hold its worker before the log names it. The default is 250 ms.
    ///
    /// Shorter turns, of 10 ms or more, are reported once they fill half of a window that is eight times as
    /// long: by default, one second in two.
    /// `None` also switches off the warning that every task waits on another, and saves a thread.
    pub fn stall_warning(self, after: Option<Duration>) -> Self {
        Self { stall_warning: after, ..self }
    }

    /// Makes time jump to the next timer whenever no task is ready, no pool job is running, no
    /// descriptor is ready and no bytes are on their way to one. It stands still otherwise.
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

    /// Makes the reads and writes of tasks that are ready together in one system call, with io_uring.
    ///
    /// That saves a busy server CPU. It covers `read` and `write` on withy's TCP and Unix streams; results,
    /// timeouts and cancelling are the same. It is off by default, since even a call that need not wait then
    /// lets other tasks run: hold no thread lock across one. A write also waits for its batch, so a task that
    /// then computes or blocks the worker delays it.
    ///
    /// It needs Linux 5.18. Where the system refuses io_uring, calls are made one by one, and the log says so
    /// at `debug`.
    ///
    /// ```
    /// withy::Runtime::new().workers(0).batch_io(true).run(|| { /* serve */ })?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn batch_io(self, on: bool) -> Self {
        Self { least_batch: on.then_some(LEAST_BATCH), ..self }
    }

    /// Runs `root` as a task, on the calling thread, and gives its result.
    ///
    /// When the root returns or panics, this cancels the other tasks, and waits for them and for the
    /// pool. To run until no task is left instead, make the root a [`scope`](crate::scope). It leaves no
    /// thread or descriptor behind, and can be called again, or on many threads at once.
    ///
    /// The root is inside the caller's regions, so a timeout or a token around this call reaches it. Under
    /// virtual time, such a deadline is on the virtual clock.
    ///
    /// It fails if the settings conflict, or the system refuses a thread, a descriptor or a stack.
    ///
    /// # Panics
    ///
    /// If the root does, and when called inside a task.
    #[track_caller]
    pub fn run<T>(self, root: impl FnOnce() -> T) -> io::Result<T> {
        #[allow(unsafe_code)]
        // SAFETY: a plain root runs on this thread.
        unsafe {
            host::run(self.plan(None), root)
        }
    }

    /// With `locals`, every task is a virtual thread.
    pub(crate) fn plan(self, locals: Option<Locals>) -> io::Result<Plan> {
        let workers = self.checked_workers()?;
        let usual_stack = if locals.is_some() { THREAD_STACK_SIZE } else { stack::DEFAULT_SIZE };
        let settings = Settings {
            workers,
            stack_size: stack::round_size(self.stack_size.unwrap_or(usual_stack)),
            blocking_threads: self.blocking_threads,
            virtual_time: self.virtual_time,
            may_spin: cores() >= workers.max(2),
            least_batch: self.least_batch,
            virtual_threads: locals.map(|locals| PerRuntime::new(locals, workers, self.in_order)),
        };
        Ok(Plan { settings, stall_warning: self.stall_warning })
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
            0 => Ok(cores()),
            count => Ok(count),
        }
    }
}

/// How many threads can run at once, given the process's affinity and its CPU quota.
fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

impl Default for Runtime {
    fn default() -> Self {
        Self::new()
    }
}
