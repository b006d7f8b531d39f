//! Virtual threads: tasks that libraries take for threads.
//!
//! To a library, a thread is a *block*: glibc's thread control block, with every module's
//! thread-locals below it. The *thread pointer*, which is the base of the FS segment, says which block
//! is in use. The runtime sets it around each turn of a task. This folder supplies the blocks, and
//! hooks the calls that would block the worker, or mistake it for the virtual thread.
//!
//! | Files | Job |
//! |---|---|
//! | `cpu`, `glibc`, `lock`, `slots` | The thread pointer, what is known of glibc, a lock, memory. |
//! | `table`, `process` | Who waits on which futex, and the state that the whole process shares. |
//! | `destructors`, `images` | Ending a block's thread-locals, and making them fresh. |
//! | `ghost`, `pool` | Making and freeing blocks, and keeping some ready. |
//! | `courier` | Delivering the futex wakes that are made inside the runtime. |
//! | `join`, `thread`, `adopt` | A block in use, with `pthread_join` and `pthread_create`. |
//! | `futex`, `epoll`, `credentials`, `hooks` | The other calls, and the table of all the hooks. |
//! | `self_test` | Checks the assumptions about glibc, before any of this is turned on. |

mod cpu;
mod epoll;
mod images;
mod join;
mod lock;
mod slots;

mod destructors;
mod glibc;
mod table;

mod process;

mod credentials;
mod futex;
mod ghost;

mod courier;

mod pool;

mod thread;

mod adopt;

mod hooks;

mod self_test;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use withy_runtime::{Runtime, internal};

use self::pool::Pool;
use self::process::Process;
use self::thread::VirtualThread;
use crate::mode;

/// `arm` turns on the rest of the patch.
///
/// # Safety
///
/// As for [`VirtualThreads::run`](crate::VirtualThreads::run).
#[track_caller]
pub(crate) unsafe fn run<T: Send>(
    runtime: Runtime,
    adopts_threads: bool,
    arm: fn() -> Result<(), String>,
    root: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    let pool = mode::unpatched(|| Pool::start(prepare_process(arm)?)).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot run virtual threads: {error}"))
    })?;
    let new_block = move || Ok(VirtualThread::new(Arc::clone(&pool), adopts_threads)? as _);
    // SAFETY: the caller's promise.
    unsafe { internal::run_on_blocks(runtime, Box::new(new_block), root) }
}

/// Turns the hooks on, once the self-test has passed.
fn prepare_process(arm: fn() -> Result<(), String>) -> io::Result<&'static Process> {
    static FIRST_USE: Mutex<()> = Mutex::new(());
    if let Some(process) = Process::get() {
        return Ok(process);
    }
    let _alone = FIRST_USE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(process) = Process::get() {
        return Ok(process);
    }
    arm().map_err(glibc::unsupported)?;
    let process = self_test::run()?;
    credentials::wrap_signal_handler()?;
    process.publish()
}

/// If the caller is a virtual thread, this runs the destructors that `exit` would run for a thread,
/// and gives true.
pub(crate) fn before_exit() -> bool {
    let is_virtual = Process::get().is_some() && internal::is_virtual();
    if is_virtual {
        internal::note_exit();
    }
    // The child of a fork is a real thread, but glibc still knows nothing of its block's destructors.
    let run = destructors::run_registered;
    if is_virtual {
        run()
    } else {
        mode::unpatched(run)
    }
    is_virtual
}
