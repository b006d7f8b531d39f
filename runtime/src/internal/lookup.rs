//! Name look-ups: blocking calls that nothing can interrupt, and that a caller may abandon.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};

use crate::{JoinHandle, checkpoint, is_cancelled, spawn_blocking, task};

/// Runs `query` on the pool, or on a plain thread just calls it.
///
/// This fails at once if the caller is cancelled, and a query that has not begun by then never does.
/// It fails with `WouldBlock` if the pool has no thread and the system refuses it one.
pub fn look_up<T: Send + 'static>(query: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    if task::current().is_none() {
        return Ok(query());
    }
    if is_cancelled() {
        checkpoint()?;
    }
    // A job whose caller has left by the time its turn comes finds no query, and takes no time.
    let query = Arc::new(Mutex::new(Some(query)));
    let wanted = Arc::downgrade(&query);
    let job = try_spawn_blocking(move || {
        let query = wanted.upgrade()?.lock().ok()?.take()?;
        Some(query())
    })?;
    job.wait()?;
    let answer = job.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
    Ok(answer.expect("the caller has kept the query"))
}

/// In a task, `spawn_blocking` panics only for want of a thread, and its message says so.
fn try_spawn_blocking<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    panic::catch_unwind(AssertUnwindSafe(|| spawn_blocking(job))).map_err(|payload| {
        let message = payload.downcast::<String>().map(|message| *message).unwrap_or_default();
        io::Error::new(io::ErrorKind::WouldBlock, message)
    })
}
