//! `connect` and `accept`, which have no flag against blocking.

use std::ffi::c_int;
use std::io;

use libc::{EAGAIN, EALREADY, EINPROGRESS, O_NONBLOCK, sockaddr, socklen_t};

use crate::descriptor::{self, Direction, check, fail, failed_with, option};
use crate::retry::{Call, if_ready};

/// The socket is non-blocking for the length of each attempt: until it is connected, nobody else
/// has a use for it. On Linux a later `connect` reports that the first one succeeded.
pub(crate) unsafe fn connect(
    fd: c_int,
    to: *const sockaddr,
    to_len: socklen_t,
) -> io::Result<usize> {
    // SAFETY: the caller's arguments.
    let connect = || check(unsafe { libc::connect(fd, to, to_len) });
    let mut call = Call::new(fd, Direction::Send)?;
    let flags = descriptor::status_flags(fd)?;
    let domain = option(fd, libc::SO_DOMAIN);
    if flags & O_NONBLOCK != 0 || domain.is_none() {
        return connect();
    }
    call.be_fair(|| true)?;
    // What the first attempt said is what the kernel says when `SO_SNDTIMEO` passes.
    let mut pending = None;
    let result = call.retry(|| {
        if matches!(pending, Some(EINPROGRESS | EALREADY))
            && let Some(code) = take_failure(fd)
        {
            return Ok(fail(code));
        }
        descriptor::set_status_flags(fd, flags | O_NONBLOCK)?;
        let result = connect();
        descriptor::set_status_flags(fd, flags)?;
        match result.as_ref().err().and_then(io::Error::raw_os_error) {
            Some(code @ (EINPROGRESS | EALREADY)) => pending.get_or_insert(code),
            Some(EAGAIN) if domain == Some(libc::AF_UNIX) => pending.get_or_insert(EAGAIN),
            _ => return Ok(result),
        };
        fail(EAGAIN)
    });
    match pending {
        Some(code) if failed_with(&result, EAGAIN) => fail(code),
        _ => result?,
    }
}

/// Why the connection that was under way failed, if it has. Another `connect` cannot be asked: after
/// a `shutdown` it would start afresh.
fn take_failure(fd: c_int) -> Option<c_int> {
    let code =
        descriptor::has_error(fd).then(|| option(fd, libc::SO_ERROR))?.filter(|&e| e != 0)?;
    // A blocking `connect` that fails leaves the socket free for another, and so does this.
    let nowhere = sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    // SAFETY: the call reads one address.
    unsafe { libc::connect(fd, &nowhere, size_of::<sockaddr>() as socklen_t) };
    Some(code)
}

/// The listener keeps its mode, since other threads and processes may be accepting from it.
pub(crate) unsafe fn accept4(
    fd: c_int,
    from: *mut sockaddr,
    from_len: *mut socklen_t,
    flags: c_int,
) -> io::Result<usize> {
    // SAFETY: the caller's arguments.
    let accept = || check(unsafe { libc::accept4(fd, from, from_len, flags) });
    let mut call = Call::new(fd, Direction::Recv)?;
    let (_, file) = descriptor::identify(fd)?;
    let could_wait = flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) == 0
        && descriptor::blocks(fd, Direction::Recv)
        && option(fd, libc::SO_ACCEPTCONN) == Some(1);
    if !could_wait {
        call.never_wait();
    }
    call.be_fair(|| true)?;
    call.retry(|| if could_wait { if_ready(fd, file, Direction::Recv, accept) } else { accept() })
}
