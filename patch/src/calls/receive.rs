//! Receiving on a socket. The socket keeps its mode: each attempt passes `MSG_DONTWAIT`.

use std::ffi::{c_int, c_void};
use std::{io, mem, ptr};

use libc::{MSG_DONTWAIT, MSG_ERRQUEUE, MSG_OOB, MSG_PEEK, MSG_WAITALL};
use libc::{msghdr, sockaddr, socklen_t};

use super::{buffers, send};
use crate::descriptor::{self, Direction, check, fail, failed_with, option};
use crate::retry::Call;
use crate::{cancel, command};

pub(crate) unsafe fn recv(
    fd: c_int,
    buf: *mut c_void,
    len: usize,
    flags: c_int,
) -> io::Result<usize> {
    // SAFETY: the caller's arguments, and no address.
    unsafe { recvfrom(fd, buf, len, flags, ptr::null_mut(), ptr::null_mut()) }
}

pub(crate) unsafe fn recvfrom(
    fd: c_int,
    buf: *mut c_void,
    len: usize,
    flags: c_int,
    from: *mut sockaddr,
    from_len: *mut socklen_t,
) -> io::Result<usize> {
    let may_be_report = len == command::REPORT_LEN && flags == 0;
    let count = receive(
        fd,
        flags,
        if may_be_report { command::carries_reports } else { |_| false },
        || len,
        |done, flags| {
            // SAFETY: the caller's arguments, less the part of the buffer that is filled.
            check(unsafe {
                match done {
                    0 => libc::recvfrom(fd, buf, len, flags, from, from_len),
                    _ => libc::recv(fd, buf.wrapping_add(done), len - done, flags),
                }
            })
        },
    )?;
    if may_be_report && count == len {
        // SAFETY: the kernel has just written these bytes.
        command::note_report(fd, unsafe { &*buf.cast() });
    }
    Ok(count)
}

pub(crate) unsafe fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> io::Result<usize> {
    // SAFETY: this is called only after a part has come, so the kernel has accepted the message.
    let buffers = || unsafe { buffers::of_message(message) };
    // SAFETY: the caller's message.
    let room = unsafe { message.as_ref() }.map_or(0, |message| message.msg_controllen);
    receive(
        fd,
        flags,
        |_| false,
        || buffers::total(buffers()),
        |done, flags| {
            if done == 0 {
                // SAFETY: the caller's arguments.
                return check(unsafe { libc::recvmsg(fd, message, flags) });
            }
            // SAFETY: the kernel has filled in the caller's message, and `rest` is made of its buffers.
            unsafe {
                // The kernel too stops at descriptors, which later control data would overwrite.
                if carries_descriptors(&*message) {
                    return Ok(0);
                }
                let rest = buffers::part(buffers(), done, usize::MAX);
                let msg_control = (*message).msg_control;
                let mut next =
                    msghdr { msg_control, msg_controllen: room, ..buffers::message(&rest) };
                let count = check(libc::recvmsg(fd, &mut next, flags))?;
                (*message).msg_controllen = next.msg_controllen;
                (*message).msg_flags |= next.msg_flags;
                Ok(count)
            }
        },
    )
}

/// # Safety
///
/// The kernel has filled in `message`.
unsafe fn carries_descriptors(message: &msghdr) -> bool {
    // SAFETY: the kernel left a well-formed list of headers.
    unsafe {
        let first = libc::CMSG_FIRSTHDR(message).as_ref();
        std::iter::successors(first, |&header| libc::CMSG_NXTHDR(message, header).as_ref()).any(
            |header| (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS),
        )
    }
}

/// `recv` is given the count of bytes that have come, and the flags to use. For `must_finish`, see
/// [`Call::finishing_if`].
fn receive(
    fd: c_int,
    flags: c_int,
    must_finish: fn(c_int) -> bool,
    total: impl Fn() -> usize,
    mut recv: impl FnMut(usize, c_int) -> io::Result<usize>,
) -> io::Result<usize> {
    if descriptor::is_stdout_or_stderr(fd) {
        return recv(0, flags);
    }
    let mut recv = |done, flags| match recv(done, flags) {
        Ok(0) if done == 0 => cancel::fail_if_severed(fd).map(|()| 0),
        result => result,
    };
    let mut call = Call::new(fd, Direction::Recv)?.finishing_if(must_finish);
    let never_waits = flags & (MSG_DONTWAIT | MSG_ERRQUEUE | MSG_OOB) != 0;
    if never_waits {
        call.never_wait();
    }
    call.be_fair(|| descriptor::is_socket(fd))?;
    if never_waits {
        return call.retry(|| recv(0, flags));
    }

    let has_ended = || descriptor::events_now(fd, libc::POLLRDHUP) & libc::POLLRDHUP != 0;
    let mut has_tried = false;
    let mut attempt = |done| {
        let result = recv(done, flags | MSG_DONTWAIT);
        // After `shutdown` a datagram socket gives EAGAIN to that, and 0 at once to a blocking call.
        if mem::replace(&mut has_tried, true) && failed_with(&result, libc::EAGAIN) && has_ended() {
            return recv(done, flags);
        }
        result
    };

    if flags & MSG_WAITALL == 0 || option(fd, libc::SO_TYPE) != Some(libc::SOCK_STREAM) {
        return call.receive(send::was_last_on(fd), || attempt(0));
    }
    if flags & MSG_PEEK == 0 {
        // Once a part has come, the kernel leaves an error for the next call.
        let is_cut_short = |done| done > 0 && descriptor::has_error(fd);
        return call.move_all(total, |done| if is_cut_short(done) { Ok(0) } else { attempt(done) });
    }
    // Each peek starts from the first byte. A Unix socket settles for what is there.
    let is_unix = option(fd, libc::SO_DOMAIN) == Some(libc::AF_UNIX);
    let mut seen = 0;
    let result = call.retry(|| {
        let is_final = is_unix || has_ended();
        seen = attempt(0)?;
        if is_final || seen == 0 || seen >= total() { Ok(seen) } else { fail(libc::EAGAIN) }
    });
    if seen > 0 { Ok(seen) } else { result }
}
