//! `poll`, `ppoll` and `select`. Every answer comes from the real call, with a timeout of zero.

use std::ffi::{c_int, c_short, c_ulong};
use std::time::Duration;
use std::{io, mem, ptr, slice};

use libc::{POLLIN, POLLOUT, POLLPRI, fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};
use withy_runtime::{internal, time};

use super::buffers;
use crate::descriptor::{check, fail, from_timespec, from_timeval, uninterrupted};
use crate::set::WaitSet;
use crate::{cancel, command, pause};

pub(crate) unsafe fn poll(fds: *mut pollfd, count: nfds_t, millis: c_int) -> io::Result<usize> {
    // SAFETY: the caller's arguments.
    let attempt = || uninterrupted(|| check(unsafe { libc::poll(fds, count, 0) }));
    let limit = millis.try_into().ok().map(Duration::from_millis);
    // SAFETY: the caller's array.
    unsafe { poll_array(fds, count, limit, false, attempt) }
}

pub(crate) unsafe fn ppoll(
    fds: *mut pollfd,
    count: nfds_t,
    time: *const timespec,
    mask: *const sigset_t,
) -> io::Result<usize> {
    // SAFETY: the caller's arguments.
    let ppoll = |time| check(unsafe { libc::ppoll(fds, count, time, mask) });
    // SAFETY: the caller's time.
    let limit = match unsafe { time.as_ref() }.copied().map(from_timespec) {
        Some(None) => return ppoll(time),
        limit => limit.flatten(),
    };
    let zero = timespec { tv_sec: 0, tv_nsec: 0 };
    // A caller that passes a mask does so to be interrupted.
    let attempt = || if mask.is_null() { uninterrupted(|| ppoll(&zero)) } else { ppoll(&zero) };
    // SAFETY: the caller's array.
    unsafe { poll_array(fds, count, limit, !mask.is_null(), attempt) }
}

/// # Safety
///
/// As for `poll`.
unsafe fn poll_array(
    fds: *mut pollfd,
    count: nfds_t,
    limit: Option<Duration>,
    wants_signals: bool,
    attempt: impl FnMut() -> io::Result<usize>,
) -> io::Result<usize> {
    // SAFETY: this is called only after an attempt, in which the kernel accepted the array.
    let entries = || unsafe { buffers::array(fds, count as usize) };
    let interests = || entries().iter().map(|entry| (entry.fd, entry.events)).collect();
    match wait_for(limit, wants_signals, interests, attempt)? {
        Found::Ready(count) => Ok(count),
        Found::Closed(closed) => {
            // SAFETY: as above; nothing else refers to the array now.
            let entries = unsafe { slice::from_raw_parts_mut(fds, count as usize) };
            let hit = entries.iter_mut().filter(|entry| closed.contains(&entry.fd));
            hit.for_each(|entry| entry.revents = libc::POLLNVAL);
            Ok(entries.iter().filter(|entry| entry.revents != 0).count())
        }
    }
}

/// `sets` are the descriptors to read, to write, and with urgent data.
pub(crate) unsafe fn select(
    count: c_int,
    sets: [*mut fd_set; 3],
    time: *mut timeval,
) -> io::Result<usize> {
    const BITS: usize = c_ulong::BITS as usize;
    // SAFETY: the caller's count and sets.
    let select = |time| check(unsafe { libc::select(count, sets[0], sets[1], sets[2], time) });
    // SAFETY: the caller's time.
    let limit = unsafe { time.as_ref() }.copied().map(from_timeval);
    // Past `FD_SETSIZE` the count does not tell how long the sets are: the kernel trims it.
    if limit == Some(None) || !(0..=libc::FD_SETSIZE as c_int).contains(&count) {
        return select(time);
    }
    let (limit, words) = (limit.flatten(), (count as usize).div_ceil(BITS));
    let copy = |from: *const c_ulong, to: *mut c_ulong| {
        if !from.is_null() && !to.is_null() {
            // SAFETY: one is the caller's set and the other a whole one, so both have the words.
            unsafe { ptr::copy_nonoverlapping(from, to, words) };
        }
    };
    // Each attempt overwrites the question with its answer.
    let mut asked = [[0; libc::FD_SETSIZE / BITS]; 3];
    (0..3).for_each(|set| copy(sets[set].cast(), asked[set].as_mut_ptr()));
    let ask_again = || (0..3).for_each(|set| copy(asked[set].as_ptr(), sets[set].cast()));
    let interests = || {
        let sets = asked.iter().zip([POLLIN, POLLOUT, POLLPRI]);
        let all = sets.flat_map(|(set, event)| (0..count as usize).map(move |fd| (set, fd, event)));
        let wanted = all.filter(|(set, fd, _)| set[fd / BITS] >> (fd % BITS) & 1 == 1);
        wanted.map(|(_, fd, event)| (fd as c_int, event)).collect()
    };

    let start = time::now();
    let found = wait_for(limit, false, interests, || {
        uninterrupted(|| {
            ask_again();
            select(&mut timeval { tv_sec: 0, tv_usec: 0 })
        })
    });
    if let Some(left) = limit.map(|limit| limit.saturating_sub(time::now() - start)) {
        let left = timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() };
        // SAFETY: the caller's time, which Linux sets to what is left.
        unsafe { time.write(left) };
    }
    if let Ok(Found::Ready(count)) = found {
        return Ok(count);
    }
    ask_again();
    found.and(fail(libc::EBADF))
}

enum Found {
    Ready(usize),
    /// These were closed during the wait.
    Closed(Vec<c_int>),
}

/// Repeats `attempt` until it finds something or `limit` has passed.
fn wait_for(
    limit: Option<Duration>,
    wants_signals: bool,
    interests: impl FnOnce() -> Vec<(c_int, c_short)>,
    mut attempt: impl FnMut() -> io::Result<usize>,
) -> io::Result<Found> {
    // The first attempt takes nothing from a file, and shows that the kernel accepts the arguments.
    let (count, could_wait) = (attempt()?, limit != Some(Duration::ZERO));
    internal::count_call();
    let mut is_turn_over = pause::is_turn_over(|| could_wait);
    if !is_turn_over && (count > 0 || !could_wait) {
        return Ok(Found::Ready(count));
    }
    let deadline = pause::deadline_after(limit);
    let interests = interests();
    let (set, mut pauses) = (WaitSet::new(interests.iter().copied()), pause::PAUSES);
    loop {
        let waited = if mem::take(&mut is_turn_over) {
            pause::end_turn()
        } else if wants_signals {
            // A signal that the call's mask lets in is delivered only during an attempt.
            set.wait(pause::next_look(&mut pauses, deadline), &mut pauses)
        } else {
            set.wait(deadline, &mut pauses)
        };
        if cancel::is_cancel(&waited) {
            let code = waited.as_ref().err().map_or(0, cancel::errno_of);
            if limit.is_none() && set.closed().is_empty() && command::end_output(&interests, code) {
                return attempt().map(Found::Ready);
            }
            set.sever();
        }
        waited?;
        let (is_last, found) = (pause::has_passed(deadline), attempt());
        // Asked after the attempt, in which a number may already have meant another file.
        let closed = set.closed();
        if !closed.is_empty() {
            return Ok(Found::Closed(closed));
        }
        match found? {
            0 if !is_last => {}
            count => return Ok(Found::Ready(count)),
        }
    }
}
