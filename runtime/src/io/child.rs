//! Waiting for a child process.

use std::io;

use super::{Wait, wait};
use crate::engine::Backoff;
use crate::engine::descriptor::{OwnedFd, borrow};
use crate::{Cancelled, sleep};

/// Repeats `attempt`, which must not block, until it finds a child or fails. The only other error is
/// a [`Cancelled`].
///
/// If the first attempt finds none, this waits for the descriptor from `pidfd` to be readable. Without
/// one, or if that was not enough, it tries again at intervals.
pub fn wait_for_child<T>(
    pidfd: impl FnOnce() -> Option<OwnedFd>,
    mut attempt: impl FnMut() -> io::Result<Option<T>>,
) -> io::Result<T> {
    if let Some(found) = attempt()? {
        return Ok(found);
    }
    // The child is not reaped yet, so its id is still its own.
    if let Some(pidfd) = pidfd()
        && let Err(error) = wait(Wait::Recv(borrow(&pidfd)))
        && Cancelled::from_io(&error).is_some()
    {
        return Err(error);
    }
    let mut pauses = Backoff::USUAL;
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        sleep(pauses.next())?;
    }
}
