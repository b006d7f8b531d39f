//! Virtual threads: tasks that libraries take for threads.
//!
//! To a library, a thread is a *block*: glibc's thread control block, with every module's thread-locals
//! beside it. The processor's *thread pointer* says which block is in use, and the runtime sets it around
//! each turn of a task. This folder supplies the blocks, and hooks the calls that would block the worker,
//! or mistake it for the virtual thread.
//!
//! | Files | Job |
//! |---|---|
//! | `cpu`, `glibc`, `std_thread` | The thread pointer, and what is known of glibc's threads and of std's. |
//! | `lock`, `table`, `process` | A lock, who waits on which futex, and what the whole process shares. |
//! | `keys`, `destructors`, `images` | Ending a block's thread-locals, and making them fresh. |
//! | `slots`, `leaving`, `ghost`, `pool` | Making and freeing blocks, and keeping some ready. |
//! | `courier` | Delivering the futex wakes that are made inside the runtime. |
//! | `join`, `thread`, `adopt` | A block in use, with `pthread_join` and `pthread_create`. |
//! | `pin`, `signals`, `c_locks` | The calls that need a kernel thread: for good, or for one wait. |
//! | `futex`, `epoll`, `credentials`, `fork`, `real_thread` | The other calls. |
//! | `hooks` | The tables of all the hooks. |
//! | `self_test` | Checks the assumptions about glibc, before any of this is turned on. |

mod cpu;
mod epoll;
mod images;
mod join;
mod leaving;
mod lock;
mod std_thread;

mod glibc;
mod slots;
mod table;

mod keys;
mod process;

mod destructors;

mod credentials;
mod fork;
mod futex;
mod ghost;

mod courier;

mod pool;

mod thread;

mod pin;

mod adopt;
mod c_locks;
mod real_thread;
mod signals;

mod hooks;

mod self_test;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use withy_runtime::internal;

use self::pool::Pool;
use self::process::Process;
use self::thread::{Origin, VirtualThread};
use crate::mode;

/// Gives the maker of one runtime's blocks. `arm` turns on the rest of the patch. It fails with `Unsupported`
/// where virtual threads cannot work.
pub(crate) fn blocks(
    adopts_threads: bool,
    arm: fn() -> Result<(), String>,
) -> io::Result<internal::NewBlock> {
    let pool = mode::unpatched(|| Pool::get(prepare_process(arm)?)).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot run virtual threads: {error}"))
    })?;
    let new_block =
        move || Ok(VirtualThread::new(Arc::clone(&pool), Origin::Spawned { adopts_threads })? as _);
    Ok(Box::new(new_block))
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
    fork::add_handlers()?;
    Ok(process.publish())
}

/// If the caller is a virtual thread, this runs the destructors that `exit` would run for a thread,
/// and gives true.
pub(crate) fn before_exit() -> bool {
    let is_virtual = process::is_virtual();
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
