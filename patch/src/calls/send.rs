//! Sending on a socket. The socket keeps its mode: each attempt passes `MSG_DONTWAIT`.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{io, ptr};

use libc::{MSG_DONTWAIT, MSG_FASTOPEN, MSG_NOSIGNAL, msghdr, sockaddr, socklen_t};
use withy_runtime::internal;

use super::buffers;
use crate::cancel;
use crate::descriptor::{self, Direction, check, failed_with};
use crate::retry::Call;

thread_local! {
    /// The socket of this thread's last send, until its next receive.
    static LAST: Cell<Option<c_int>> = const { Cell::new(None) };
}

/// Whether a receive on `fd` comes straight after a send on it, and so most likely has to wait.
pub(super) fn was_last_on(fd: c_int) -> bool {
    LAST.take() == Some(fd)
}

pub(crate) unsafe fn send(
    fd: c_int,
    buf: *const c_void,
    len: usize,
    flags: c_int,
) -> io::Result<usize> {
    // SAFETY: the caller's arguments, and no address.
    unsafe { sendto(fd, buf, len, flags, ptr::null(), 0) }
}

pub(crate) unsafe fn sendto(
    fd: c_int,
    buf: *const c_void,
    len: usize,
    flags: c_int,
    to: *const sockaddr,
    to_len: socklen_t,
) -> io::Result<usize> {
    send_all(
        fd,
        flags,
        || len,
        |done, flags| {
            // SAFETY: the caller's arguments, less the part of the buffer that has gone.
            check(unsafe {
                libc::sendto(fd, buf.wrapping_add(done), len - done, flags, to, to_len)
            })
        },
    )
}

pub(crate) unsafe fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> io::Result<usize> {
    // SAFETY: this is called only after a part has gone, so the kernel has accepted the message.
    let buffers = || unsafe { buffers::of_message(message) };
    send_all(
        fd,
        flags,
        || buffers::total(buffers()),
        |done, flags| {
            if done == 0 {
                // SAFETY: the caller's arguments.
                return check(unsafe { libc::sendmsg(fd, message, flags) });
            }
            // The control data went with the first part, and must not go twice.
            let rest = buffers::part(buffers(), done, usize::MAX);
            // SAFETY: these are parts of the caller's buffers.
            check(unsafe { libc::sendmsg(fd, &buffers::message(&rest), flags) })
        },
    )
}

/// `send` is given the count of bytes that have gone, and the flags to use.
fn send_all(
    fd: c_int,
    flags: c_int,
    total: impl Fn() -> usize,
    mut send: impl FnMut(usize, c_int) -> io::Result<usize>,
) -> io::Result<usize> {
    if descriptor::is_stdout_or_stderr(fd) {
        return send(0, flags);
    }
    // `MSG_FASTOPEN` connects as well, and cannot be tried twice.
    if flags & (MSG_DONTWAIT | MSG_FASTOPEN) != 0 {
        return send(0, flags).inspect(|_| internal::note_send(fd));
    }
    let mut call = Call::new(fd, Direction::Send)?;
    call.be_fair(|| descriptor::is_socket(fd))?;
    let sent = call.move_all(total, |done| match done {
        0 => send(0, flags | MSG_DONTWAIT),
        // Once a part has gone, the kernel leaves an error, and SIGPIPE, for the next call.
        _ if descriptor::has_error(fd) => Ok(0),
        _ => send(done, flags | MSG_DONTWAIT | MSG_NOSIGNAL),
    });
    if failed_with(&sent, libc::EPIPE) {
        cancel::fail_if_severed(fd)?;
    }
    sent.inspect(|_| LAST.set(Some(fd)))
}
