//! Waiting for a descriptor by its number, and closing one that others wait for.
#![allow(unsafe_code)]

use std::io;
use std::time::Instant;

use crate::engine::base::earlier;
use crate::engine::driver::{self, Registration};
use crate::engine::sys::{Direction, RawFd, Sock};
use crate::engine::task::Cause;
use crate::engine::worker::current;
use crate::engine::{time, wait};

/// Enters `fd` in the table of descriptors.
///
/// # Safety
///
/// It must not be negative, and should be closed only through [`closing`] while the result lives.
#[inline]
pub unsafe fn register(fd: RawFd) -> Registration {
    Registration::new(Sock(fd as u32))
}

/// Ends the waits for `fd`, and then calls `close`, which closes or replaces it. With no registration
/// it neither blocks nor allocates.
#[inline]
pub fn closing<T>(fd: RawFd, close: impl FnOnce() -> T) -> T {
    driver::closing(Sock(fd as u32), close)
}

/// Whether [`register`] would allocate nothing for `fd`, and so serve in a signal handler.
#[inline]
pub fn has_entry(fd: RawFd) -> bool {
    driver::has_entry(Sock(fd as u32))
}

/// Waits until the descriptor of `ready` may be ready, or it or one of `others` is closed, or the caller
/// is cancelled, or `deadline`. It may return early, and fails only if the poller refuses the descriptor.
pub fn wait_once<'a>(
    ready: Option<(&Registration, Direction)>,
    others: impl IntoIterator<Item = &'a Registration>,
    deadline: Option<Instant>,
) -> io::Result<()> {
    let subscribe = |other: &Registration| other.subscribe(wait::nudger());
    let (Ok(limit), Some(_subscriptions)) =
        (wait::admit(), others.into_iter().map(subscribe).collect::<Option<Vec<_>>>())
    else {
        return Ok(());
    };
    let deadline = earlier(limit, deadline);
    match ready {
        Some((it, direction)) => wait::wait_for_one(it, direction, false, deadline),
        None => {
            wait::park(Cause::Timer.into(), deadline, true);
            Ok(())
        }
    }
}

/// Keeps a descriptor that has been waited for in its pollers, for [`wait_resumed`]. Under virtual time
/// it does nothing, since that wait's deadline would move the clock. One that `is_slow` is not resumed.
pub fn keep_armed(it: &Registration, is_slow: bool) {
    if current::shared().is_some_and(|runtime| !runtime.has_virtual_time()) {
        it.keep_armed(is_slow);
    }
}

/// Undoes [`keep_armed`].
pub fn stop_keeping_armed(fd: RawFd) {
    driver::stop_keeping_armed(Sock(fd as u32));
}

/// [`wait_once`] for input on a descriptor that is kept armed, which takes no system call. If the number has
/// been closed without [`closing`] and given to another file, only `deadline` ends it. So a wait that runs
/// out is not followed by another of its kind.
pub fn wait_resumed(it: &Registration, deadline: Instant) {
    // The caller's next wait, which is exact, meets the same error.
    let _ = it.resumed(|| wait_once(Some((it, Direction::Recv)), [], Some(deadline)));
    if time::now() >= deadline {
        it.keep_armed(true);
    }
}
