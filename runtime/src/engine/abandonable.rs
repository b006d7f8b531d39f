//! A call on a thread of its own, which the caller can stop waiting for.

use std::sync::Arc;
use std::{io, thread};

use crate::engine::base::Mutex;
use crate::engine::blocking::unblock_cancellable;
use crate::engine::spawn::{self, Options, Place, spawned};
use crate::engine::task::{Cause, Role, unpatched};
use crate::engine::thread_state::in_callers_span;
use crate::engine::wait::{self, Cancelled};
use crate::engine::wake::{Latch, Reason};
use crate::engine::worker::current;

/// Runs `f` on a thread of its own, a virtual one if the caller is. A cancel ends the wait, and leaves `f`
/// to finish by itself.
///
/// This puts a deadline on any library, even one whose waits cannot fail. `f` is in none of the caller's
/// regions and is never interrupted, so it leaves a connection in good order. Neither a server's drain nor
/// the end of `run` waits for it, and if it is abandoned its result is dropped. If the caller is cancelled
/// already, `f` does not run.
///
/// ```
/// use std::{sync::mpsc, time::Duration};
///
/// let (_silent, replies) = mpsc::channel::<String>();
/// let ask = move || withy::abandonable(move || replies.recv());
/// let reply = withy::run(|| withy::with_timeout(Duration::from_millis(5), ask));
/// assert!(reply.unwrap_err().is_timeout());
/// ```
///
/// Each abandoned call keeps its thread until `f` returns. So give the library a long timeout of its own as
/// well, or calls to a server that never answers will pile up.
///
/// # Panics
///
/// If `f` does while the caller still waits, and if the system refuses a thread or a stack.
#[track_caller]
pub fn abandonable<T: Send + 'static>(
    f: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Cancelled> {
    wait::status().map_err(wait::refuse)?;
    let outcome = Arc::new((Mutex::new(None), Latch::default()));
    let (shared, wait) =
        (outcome.clone(), || wait::wait_for_latch(&outcome.1, Cause::Abandonable.into()));
    let f = in_callers_span(f);
    let call = move || {
        let result = spawn::catch(f);
        *shared.0.lock() = Some(result);
        shared.1.set(Reason::Done);
    };
    let waited = if current::is_on_tls_block() {
        let options = Options { role: Role::Detached, ..Options::new() };
        #[allow(unsafe_code)]
        // SAFETY: it borrows nothing, and is `Send`.
        drop(spawned(unsafe { spawn::start(options, Place::AnyWorker(None), call) }));
        wait()
    } else {
        spawned(start_thread(call));
        match current::shared() {
            // As for a job on the pool, virtual time stands still and a deadline counts in real time.
            Some(runtime) if runtime.has_virtual_time() => unblock_cancellable(wait),
            runtime => {
                // This tells the watchdog that a task which waits here is in no deadlock.
                let _work = runtime.map(|it| it.begin_outside_work());
                wait()
            }
        }
    };
    waited?;
    let result = outcome.0.lock().take().expect("the latch is set after the result");
    Ok(result.unwrap_or_else(|payload| spawn::resume_panic(payload)))
}

fn start_thread(call: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = thread::Builder::new().name("withy-abandonable".to_owned());
    unpatched(|| builder.spawn(call)).map(drop).map_err(|error| {
        let advice = "see `ulimit -u` and `ulimit -v`";
        io::Error::new(
            error.kind(),
            format!("cannot start an abandonable thread: {error}; {advice}"),
        )
    })
}
