//! Waiting for child processes. Each attempt passes `WNOHANG`.

use std::ffi::c_int;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::{io, mem};

use libc::{WCONTINUED, WNOHANG, WSTOPPED, id_t, idtype_t, pid_t, siginfo_t};
use withy_runtime::io::Wait;

use crate::descriptor::{self, Direction, check};
use crate::pause::{self, Naps};

pub(crate) unsafe fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> io::Result<usize> {
    // SAFETY: the caller's arguments.
    let attempt = || check(unsafe { libc::waitpid(pid, status, options | WNOHANG) });
    if options & WNOHANG != 0 {
        return attempt();
    }
    reap(options, || open(pid), || attempt().map(|pid| (pid != 0).then_some(pid)))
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
        libc::P_PID => open(id as pid_t),
        // SAFETY: no memory is passed, and the result is a new descriptor.
        libc::P_PIDFD => unsafe { own(libc::fcntl(id as c_int, libc::F_DUPFD_CLOEXEC, 0).into()) },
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
    let mut pidfd = (options & (WSTOPPED | WCONTINUED) == 0).then_some(pidfd);
    let mut naps = Naps::default();
    loop {
        if let Some(found) = attempt()? {
            return Ok(found);
        }
        pause::until(None, || match pidfd.take().and_then(|open| open()) {
            Some(pidfd) => drop(withy_runtime::io::wait(Wait::Recv(pidfd.as_fd()))),
            None => naps.take(),
        })?;
    }
}

/// `None` if `pid` is not one process, or the kernel has no pidfd to give.
fn open(pid: pid_t) -> Option<OwnedFd> {
    // SAFETY: no memory is passed, and the result is a new descriptor.
    unsafe { own(libc::syscall(libc::SYS_pidfd_open, pid, 0)) }
}

/// # Safety
///
/// `result` is negative, or a descriptor that nobody owns.
unsafe fn own(result: libc::c_long) -> Option<OwnedFd> {
    // SAFETY: the caller's promise.
    (result >= 0).then(|| unsafe { OwnedFd::from_raw_fd(result as c_int) })
}
