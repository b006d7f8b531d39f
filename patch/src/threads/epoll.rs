//! `epoll_wait` and its variants, for a library that has an event loop of its own.
//!
//! An epoll descriptor polls as readable while it has events, so the virtual thread waits for that.
//! No cancel ends the wait: event loops take any error but `EINTR` for fatal, and retry that one.

use std::ffi::c_int;
use std::io;
use std::time::Duration;

use libc::{epoll_event, sigset_t};

use crate::descriptor::{Direction, check};
use crate::pause::{self, PAUSES};
use crate::watch::Watch;

/// # Safety
///
/// As for `epoll_pwait`.
pub(super) unsafe fn wait(
    epoll: c_int,
    events: *mut epoll_event,
    room: c_int,
    limit: Option<Duration>,
    mask: *const sigset_t,
) -> io::Result<c_int> {
    // SAFETY: the caller's arguments.
    let attempt = || check(unsafe { libc::epoll_pwait(epoll, events, room, 0, mask) });
    let found = withy_runtime::shield(|| {
        pause::be_fair(|| true)?;
        if let count @ 1.. = attempt()? {
            return Ok(count);
        }
        let deadline = pause::deadline_after(limit);
        let (watch, mut pauses) = (Watch::new(epoll, None), PAUSES);
        loop {
            // A signal that the call's mask lets in is delivered only during an attempt.
            let next_attempt = pause::deadline_after((!mask.is_null()).then(|| pauses.next()));
            let end = deadline.into_iter().chain(next_attempt).min();
            pause::until(end, || {
                if watch.as_ref().is_none_or(|watch| watch.wait(Direction::Recv).is_err()) {
                    pause::back_off(&mut pauses);
                }
            })?;
            let count = watch.as_ref().map_or_else(attempt, |watch| watch.while_open(attempt))?;
            if count > 0 || deadline.is_some_and(|end| withy_runtime::time::now() >= end) {
                return Ok(count);
            }
        }
    });
    found.map(|count| count as c_int)
}
