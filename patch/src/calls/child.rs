//! Waiting for child processes. Each attempt passes `WNOHANG`.

use std::ffi::c_int;
use std::os::fd::OwnedFd;
use std::{io, mem};

use libc::{WCONTINUED, WNOHANG, WSTOPPED, id_t, idtype_t, pid_t, siginfo_t};
use withy_runtime::internal;

use crate::descriptor::{self, Direction, check, fail};
use crate::retry::Call;
use crate::{cancel, command, pause};

pub(crate) unsafe fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> io::Result<usize> {
    // SAFETY: the caller's arguments.
    let attempt = || check(unsafe { libc::waitpid(pid, status, options | WNOHANG) });
    if options & WNOHANG != 0 {
        pause::be_fair()?;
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
    // SAFETY: the caller's arguments.
    let waitid = |info, options| check(unsafe { libc::waitid(kind, id, info, options) });
    // Only `si_pid` tells whether a child was found, and Linux lets the caller pass no `info`.
    // SAFETY: zeros are a valid `siginfo_t`.
    let mut spare = unsafe { mem::zeroed() };
    let found = if info.is_null() { &raw mut spare } else { info };
    // SAFETY: a call that succeeds has set `si_pid`.
    let has_found = || unsafe { (*found).si_pid() } != 0;
    let attempt = || waitid(found, options | WNOHANG).map(|code| has_found().then_some(code));

    if kind != libc::P_PIDFD {
        let pidfd = || (kind == libc::P_PID).then(|| internal::pidfd(id as pid_t))?;
        return if options & WNOHANG != 0 {
            pause::be_fair().and_then(|()| waitid(info, options))
        } else {
            reap(options, pidfd, attempt)
        };
    }
    let Ok(call) = Call::new(id as c_int, Direction::Recv) else { return waitid(info, options) };
    let mut call = if wants_only_the_end(options) { call } else { call.unannounced() };
    let could_wait = options & WNOHANG == 0 && descriptor::blocks(id as c_int, Direction::Recv);
    if !could_wait {
        call.never_wait();
    }
    call.be_fair(|| true)?;
    call.retry(|| match could_wait {
        true => attempt()?.map_or_else(|| fail(libc::EAGAIN), Ok),
        false => waitid(info, options),
    })
}

fn wants_only_the_end(options: c_int) -> bool {
    options & (WSTOPPED | WCONTINUED) == 0
}

/// Repeats `attempt` until it finds a child. A pidfd announces the end of one given child; a stop,
/// or the end of any of several, has to be looked for now and then.
fn reap(
    options: c_int,
    pidfd: impl FnOnce() -> Option<OwnedFd>,
    attempt: impl Fn() -> io::Result<Option<usize>>,
) -> io::Result<usize> {
    let pidfd = || wants_only_the_end(options).then(pidfd)?;
    command::reap(|| {
        pause::be_fair()?;
        cancel::with_grace(|| internal::wait_for_child(pidfd, attempt))
    })
}
