//! Name look-ups: blocking calls that nothing can interrupt, and that a caller may abandon.

use std::io;
use std::sync::{Arc, Mutex};

use crate::engine::blocking::spawn_blocking_in;
use crate::engine::spawn;
use crate::engine::worker::current;
use crate::{checkpoint, is_cancelled};

/// Runs `query` on the pool, or on a plain thread just calls it.
///
/// This fails at once if the caller is cancelled, and a query that has not begun by then never does.
/// It fails with `WouldBlock` if the pool has no thread and the system refuses it one.
pub fn look_up<T: Send + 'static>(query: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let Some(runtime) = current::shared() else { return Ok(query()) };
    if is_cancelled() {
        checkpoint()?;
    }
    // A job whose caller has left by the time its turn comes finds no query, and takes no time.
    let query = Arc::new(Mutex::new(Some(query)));
    let wanted = Arc::downgrade(&query);
    let job = spawn_blocking_in(&runtime, move || {
        let query = wanted.upgrade()?.lock().ok()?.take()?;
        Some(query())
    })?;
    job.wait()?;
    let answer = job.join().unwrap_or_else(|payload| spawn::resume_panic(payload));
    Ok(answer.expect("the caller has kept the query"))
}
