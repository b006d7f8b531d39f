//! Waiting for what the kernel gives no event for: a file lock, or the other end of a FIFO.
//!
//! The blocking calls for these cannot be cancelled, and enough of them would take all the pool's threads.

use std::io;

use crate::engine::Backoff;
use crate::sleep;

/// Calls `attempt` until it gives something, with growing pauses in between.
pub(super) fn retry<T>(mut attempt: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    let mut pauses = Backoff::USUAL;
    let mut paused = Ok(());
    loop {
        // A last attempt after a cancel finds a peer that came during the pause.
        if let Some(outcome) = attempt()? {
            return Ok(outcome);
        }
        paused?;
        paused = sleep(pauses.next());
    }
}
