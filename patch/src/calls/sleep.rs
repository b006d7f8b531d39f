//! The sleeps. None can report a cancel (std panics at any error but `EINTR`, which it retries), so
//! each runs its time.

use std::ffi::c_int;
use std::io;
use std::time::Duration;

use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_TAI, clockid_t, timespec};

use crate::descriptor::{check, from_timespec};

pub(crate) fn sleep(time: Duration) -> io::Result<c_int> {
    let _never_cancelled = withy_runtime::shield(|| withy_runtime::sleep(time));
    Ok(0)
}

pub(crate) unsafe fn nanosleep(time: *const timespec, left: *mut timespec) -> io::Result<c_int> {
    // SAFETY: the caller's arguments.
    match unsafe { time.as_ref() }.copied().and_then(from_timespec) {
        Some(time) => sleep(time),
        // SAFETY: as above.
        None => check(unsafe { libc::nanosleep(time, left) }).map(|_| 0),
    }
}

/// This one returns its error, and leaves `errno` alone.
pub(crate) unsafe fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> io::Result<c_int> {
    let keeps_time = matches!(clock, CLOCK_MONOTONIC | CLOCK_REALTIME | CLOCK_BOOTTIME | CLOCK_TAI);
    // SAFETY: the caller's arguments.
    match unsafe { time.as_ref() }.copied().and_then(from_timespec).filter(|_| keeps_time) {
        Some(time) if flags & libc::TIMER_ABSTIME == 0 => sleep(time),
        Some(time) => sleep(time.saturating_sub(now(clock))),
        // SAFETY: as above.
        None => Ok(unsafe { libc::clock_nanosleep(clock, flags, time, left) }),
    }
}

fn now(clock: clockid_t) -> Duration {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(clock, &mut now) };
    from_timespec(now).unwrap_or_default()
}
