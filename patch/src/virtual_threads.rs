//! The entry point of virtual threads. `threads/` has the machinery.

use std::io;

use withy_runtime::Runtime;

/// A runtime whose every task is a *virtual thread*: to any library, it is a thread of its own.
///
/// Each has its own thread-locals, `thread::current()`, `errno` and panic count, and is
/// [patched](crate::patched). It also gives up its worker while it waits for a lock, a channel or a
/// `OnceLock` of std's or of another crate's, and in an event loop such as tokio's. The manual's page
/// `docs/virtual-threads.md` has the costs, and what still differs from a thread.
///
/// ```
/// use std::{sync::Mutex, thread, time::Duration};
/// use withy_patch::VirtualThreads;
///
/// let count = Mutex::new(0);
/// let add = || {
///     let mut count = count.lock().unwrap();
///     // A plain task that slept with this guard would deadlock its worker.
///     thread::sleep(Duration::from_micros(10));
///     *count += 1;
/// };
/// let root = || thread::scope(|scope| (0..1000).for_each(|_| drop(scope.spawn(add))));
/// # if cfg!(not(any(target_arch = "x86_64", target_arch = "aarch64"))) { return Ok(()) }
/// // SAFETY: nothing here depends on its kernel thread, handles signals or spawns a local task.
/// unsafe { VirtualThreads::new(withy::Runtime::new()).adopt_threads(true).run(root) }?;
/// assert_eq!(count.into_inner().unwrap(), 1000);
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` is called"]
pub struct VirtualThreads {
    runtime: Runtime,
    adopts_threads: bool,
}

impl VirtualThreads {
    /// Virtual threads on a runtime with these settings. Each worker is a new thread, even the first.
    pub fn new(runtime: Runtime) -> Self {
        Self { runtime, adopts_threads: false }
    }

    /// Sets whether `pthread_create`, called by a virtual thread, starts another. The default is off.
    ///
    /// `std::thread::spawn` and `std::thread::scope` then start *adopted* threads. Those are never
    /// cancelled, and go on after [`run`](Self::run) has returned, as threads would. A thread that is
    /// started inside [`unpatched`](crate::unpatched), or on a stack of the caller's, stays real.
    pub fn adopt_threads(self, on: bool) -> Self {
        Self { adopts_threads: on, ..self }
    }

    /// Runs `root` as a virtual thread, as [`Runtime::run`] runs a task, and gives its result.
    ///
    /// It needs x86-64 or AArch64, Linux 5.9 and glibc 2.34 or later, and first tests what it assumes about glibc. Where
    /// it cannot work, it fails with [`Unsupported`](io::ErrorKind::Unsupported) and says why.
    ///
    /// # Safety
    ///
    /// - A virtual thread shares its kernel thread with others, and may have another after any wait.
    ///   No code that it runs may rely for its soundness on what the kernel keeps for each thread:
    ///   `gettid`, the signal mask, a seccomp filter or a namespace, or a lock that names its owner
    ///   to the kernel.
    /// - A `spawn_local` child shares its parent's thread-locals, and a generator those of whoever
    ///   resumes it. Among those who share, what [`patched`](crate::patched) asks must hold.
    /// - Signal handlers keep the rules of `patched`. They also release no lock and unpark no thread.
    ///
    /// # Panics
    ///
    /// If the root does, and when called inside a task.
    #[track_caller]
    pub unsafe fn run<T: Send>(self, root: impl FnOnce() -> T + Send) -> io::Result<T> {
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        // SAFETY: the caller's promise.
        return unsafe {
            crate::threads::run(self.runtime, self.adopts_threads, crate::install::try_arm, root)
        };

        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            drop((self.runtime, self.adopts_threads, root));
            let message = "cannot run virtual threads: they need an x86-64 or AArch64 processor";
            Err(io::Error::new(io::ErrorKind::Unsupported, message))
        }
    }
}
