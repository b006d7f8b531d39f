//! The entry point of virtual threads, and the choice between them and kernel threads. `threads/` has the
//! machinery.

use std::{env, io};

use withy_runtime::Runtime;
use withy_runtime::internal;

/// A runtime whose every task is a thread of its own to any library, so that any blocking code is right on it.
/// `#[withy::main]` is this with the usual settings.
///
/// On Linux with glibc each task is a *virtual thread*. It has its own thread-locals, `thread::current()`, `errno`
/// and panic count. It gives up its worker wherever a thread would sleep: on any socket, on a lock or a channel of
/// std's or of another crate's, and in an event loop such as tokio's. Elsewhere each task gets a kernel thread.
/// The manual's page `docs/virtual-threads.md` has the costs, and what differs from a thread.
///
/// ```
/// use std::{sync::Mutex, thread, time::Duration};
/// use withy::{Runtime, VirtualThreads};
///
/// let count = Mutex::new(0);
/// let add = || {
///     let mut count = count.lock().unwrap();
///     // A plain task that slept with this guard would deadlock its worker.
///     thread::sleep(Duration::from_micros(10));
///     *count += 1;
/// };
/// let root = || thread::scope(|scope| (0..1000).for_each(|_| drop(scope.spawn(add))));
/// VirtualThreads::new(Runtime::new()).adopt_threads(true).run(root)?;
/// assert_eq!(count.into_inner().unwrap(), 1000);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` is called"]
#[cfg_attr(not(withy_blocks), allow(dead_code, reason = "some settings are for virtual threads"))]
pub struct VirtualThreads {
    runtime: Runtime,
    adopts_threads: bool,
    on_kernel_threads: bool,
}

/// What the tasks of one run are.
pub(crate) enum Tasks {
    #[cfg(withy_blocks)]
    OnBlocks(internal::NewBlock),
    /// With the reason.
    OnKernelThreads(String),
}

impl Tasks {
    pub(crate) fn reason_for_kernel_threads(&self) -> Option<&str> {
        match self {
            #[cfg(withy_blocks)]
            Self::OnBlocks(_) => None,
            Self::OnKernelThreads(why) => Some(why),
        }
    }
}

impl VirtualThreads {
    /// Virtual threads on a runtime with these settings. Each worker is a new thread, even the first.
    pub fn new(runtime: Runtime) -> Self {
        Self { runtime, adopts_threads: false, on_kernel_threads: false }
    }

    /// Sets whether `std::thread::spawn` and `std::thread::scope`, called by a virtual thread, start another.
    /// The default is off.
    ///
    /// Such *adopted* threads are never cancelled, and go on after [`run`](Self::run) has returned, as threads
    /// would. A thread that is started inside [`unpatched`](crate::unpatched), or by C, stays real.
    pub fn adopt_threads(self, on: bool) -> Self {
        Self { adopts_threads: on, ..self }
    }

    /// Gives every task a kernel thread, as on a platform without virtual ones. The default is off.
    ///
    /// `WITHY_KERNEL_THREADS=1` in the environment does the same, whatever is set here. Use either to see how a
    /// program will behave on such a platform, or to show every task to a debugger or a profiler.
    pub fn kernel_threads(self, on: bool) -> Self {
        Self { on_kernel_threads: on, ..self }
    }

    /// Runs `root` as [`Runtime::run`] does, and gives its result.
    ///
    /// The first call tests what virtual threads assume about the kernel and glibc. Where they cannot work, each
    /// task gets a kernel thread, and the log says why at `info`.
    ///
    /// It fails as `Runtime::run` does, and if `WITHY_KERNEL_THREADS` is neither on nor off.
    ///
    /// # Panics
    ///
    /// If the root does, and when called inside a task.
    #[track_caller]
    pub fn run<T: Send>(self, root: impl FnOnce() -> T + Send) -> io::Result<T> {
        let tasks = self.choose()?;
        if let Some(why) = tasks.reason_for_kernel_threads() {
            log_fall_back(why);
        }
        self.run_as(tasks, root)
    }

    pub(crate) fn choose(&self) -> io::Result<Tasks> {
        if environment_asks_for_kernel_threads()? {
            return Ok(Tasks::OnKernelThreads(format!("{VARIABLE} is set")));
        } else if self.on_kernel_threads {
            return Ok(Tasks::OnKernelThreads("the program asks for that".to_owned()));
        }
        match self.on_blocks() {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                Ok(Tasks::OnKernelThreads(error.to_string()))
            }
            chosen => chosen,
        }
    }

    #[cfg(withy_blocks)]
    fn on_blocks(&self) -> io::Result<Tasks> {
        let new_block = crate::threads::blocks(self.adopts_threads, crate::install::try_arm)?;
        Ok(Tasks::OnBlocks(crate::capture::passed_on(new_block)))
    }

    #[cfg(not(withy_blocks))]
    fn on_blocks(&self) -> io::Result<Tasks> {
        let why = concat!("cannot run virtual threads: ", env!("WITHY_LACKS"));
        Err(io::Error::new(io::ErrorKind::Unsupported, why))
    }

    #[track_caller]
    pub(crate) fn run_as<T: Send>(
        self,
        tasks: Tasks,
        root: impl FnOnce() -> T + Send,
    ) -> io::Result<T> {
        match tasks {
            #[cfg(withy_blocks)]
            #[allow(unsafe_code)]
            // SAFETY: `threads::blocks` has turned the hooks on, after its self-test. "Why it is safe", in
            // docs/design.md, shows that they ask nothing of the root.
            Tasks::OnBlocks(new_block) => unsafe {
                internal::run_on_blocks(self.runtime, new_block, root)
            },
            Tasks::OnKernelThreads(_) => internal::run_on_kernel_threads(self.runtime, root),
        }
    }
}

pub(crate) fn log_fall_back(why: &str) {
    log::info!("each task gets a kernel thread: {why}");
}

const VARIABLE: &str = "WITHY_KERNEL_THREADS";

fn environment_asks_for_kernel_threads() -> io::Result<bool> {
    let value = env::var_os(VARIABLE).unwrap_or_default();
    match &*value.to_string_lossy().trim().to_ascii_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("cannot start the withy runtime: {VARIABLE} is {value:?}; set it to 1 or 0"),
        )),
    }
}
