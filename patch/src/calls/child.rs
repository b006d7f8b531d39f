//! Waiting for child processes. Each attempt passes `WNOHANG`.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::{io, mem};

use libc::{WCONTINUED, WNOHANG, WSTOPPED, id_t, idtype_t, pid_t, siginfo_t};
use withy_runtime::internal;

use crate::descriptor::{self, Direction, check};
use crate::pause;

pub(crate) unsafe fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> io::Result<usize> {
    // SAFETY: the caller's arguments.
    let attempt = || check(unsafe { libc::waitpid(pid, status, options | WNOHANG) });
    if options & WNOHANG != 0 {
        return attempt();
    }
    reap(options, || internal::pidfd(pid), || attempt().map(|pid| (pid != 0).then_some(pid)))
}

pub(crate) unsafe fn waitid(
    kind: idtype_t,
    id: id_t,
    info: *mut siginfo_t,
    options: c_int,
) -> io::Result<usize> {
    let is_pidfd = kind == libc::P_PIDFD;
    if options & WNOHANG != 0 || (is_pidfd && !descriptor::blocks(id as c_int, Direction::Recv)) {
        // SAFETY: the caller's arguments.
        return check(unsafe { libc::waitid(kind, id, info, options) });
    }
    // Only `si_pid` tells whether a child was found, and Linux lets the caller pass no `info`.
    // SAFETY: zeros are a valid `siginfo_t`.
    let mut spare = unsafe { mem::zeroed() };
    let info = if info.is_null() { &raw mut spare } else { info };
    // SAFETY: the caller's arguments; a call that succeeds has set `si_pid`.
    let attempt = || unsafe {
        check(libc::waitid(kind, id, info, options | WNOHANG))?;
        Ok(((*info).si_pid() != 0).then_some(0))
    };
    let pidfd = || match kind {
        libc::P_PID => internal::pidfd(id as pid_t),
        // SAFETY: the first attempt has shown that the caller's descriptor is open.
        libc::P_PIDFD => unsafe { BorrowedFd::borrow_raw(id as c_int) }.try_clone_to_owned().ok(),
        _ => None,
    };
    reap(options, pidfd, attempt)
}

/// Repeats `attempt` until it finds a child. A pidfd announces the end of one given child; a stop,
/// or the end of any of several, has to be looked for now and then.
fn reap(
    options: c_int,
    pidfd: impl FnOnce() -> Option<OwnedFd>,
    attempt: impl Fn() -> io::Result<Option<usize>>,
) -> io::Result<usize> {
    let pidfd = || (options & (WSTOPPED | WCONTINUED) == 0).then(pidfd)?;
    internal::wait_for_child(pidfd, attempt).map_err(pause::cancel_to_errno)
}
