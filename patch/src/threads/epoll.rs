//! `epoll_wait` and its variants, for a library that has an event loop of its own.
//!
//! An epoll descriptor polls as readable while it has events, so the virtual thread waits for that. It is kept
//! armed between calls, as a socket is, since adding one epoll instance to another is dear.
//! No cancel ends the wait: event loops take any error but `EINTR` for fatal, and retry that one.

use std::ffi::c_int;
use std::io;
use std::time::Duration;

use libc::{epoll_event, sigset_t};
use withy_runtime::{internal, time};

use crate::descriptor::{self, Direction, check, fail};
use crate::pause::{self, ON_TRUST, PAUSES};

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
    let registration = descriptor::register(epoll)?;
    let attempt = || registration.while_open(attempt).unwrap_or_else(|| fail(libc::EBADF));
    let found: io::Result<_> = withy_runtime::shield(|| {
        internal::count_call();
        if pause::is_turn_over(|| true) {
            pause::end_turn()?;
        }
        let (deadline, mut pauses) = (pause::deadline_after(limit), PAUSES);
        let end_of_trust = time::now() + ON_TRUST;
        // A loop asks when it has run out of work, so a first attempt would seldom find an event.
        if mask.is_null() && registration.can_resume() {
            let end = deadline.map_or(end_of_trust, |it| it.min(end_of_trust));
            pause::wait_on_trust(&registration, end)?;
        }
        loop {
            let (is_last, count) = (pause::has_passed(deadline), attempt()?);
            if count > 0 || is_last {
                return Ok(count);
            }
            // A signal that the call's mask lets in is delivered only during an attempt.
            let end =
                if mask.is_null() { deadline } else { pause::next_look(&mut pauses, deadline) };
            pause::wait(Some((&registration, Direction::Recv)), [], end, &mut pauses)?;
            internal::keep_armed(&registration, time::now() >= end_of_trust);
        }
    });
    found.map(|count| count as c_int)
}
