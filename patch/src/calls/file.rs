//! `read` and `write`, which take any kind of descriptor. Each is tried as a socket call first.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::{io, mem};

use libc::{ENOTSOCK, PIPE_BUF, iovec};

use super::{buffers, receive, send};
use crate::descriptor::{self, Direction, Kind, check, failed_with};
use crate::retry::{Call, if_free, if_ready};
use crate::{command, regular};

/// The kernel refuses a longer `read` or `write`, such as one of -1 bytes. As a socket call, or in
/// parts, it would run past the end of the buffer.
const MAX_LEN: usize = isize::MAX as usize;

pub(crate) unsafe fn read(fd: c_int, buf: *mut c_void, len: usize) -> io::Result<usize> {
    // SAFETY: the caller's arguments, here and below.
    let read = || check(unsafe { libc::read(fd, buf, len) });
    // Unlike `recv`, an empty `read` never waits.
    if len == 0 || len > MAX_LEN || regular::is_known(fd) {
        return read();
    }
    // SAFETY: as above.
    match unsafe { receive::recv(fd, buf, len, 0) } {
        result if failed_with(&result, ENOTSOCK) => {
            command::note_read(fd, len);
            read_other(fd, read)
        }
        result => result,
    }
}

pub(crate) unsafe fn readv(fd: c_int, iov: *const iovec, count: c_int) -> io::Result<usize> {
    // SAFETY: the caller's arguments, here and below.
    let read = || check(unsafe { libc::readv(fd, iov, count) });
    // SAFETY: as above.
    let Some(buffers) = (unsafe { with_bytes(iov, count) }).filter(|_| !regular::is_known(fd))
    else {
        return read();
    };
    // SAFETY: as above.
    match unsafe { receive::recvmsg(fd, &mut buffers::message(buffers), 0) } {
        result if failed_with(&result, ENOTSOCK) => read_other(fd, read),
        result => result,
    }
}

pub(crate) unsafe fn write(fd: c_int, buf: *const c_void, len: usize) -> io::Result<usize> {
    let write = |done: usize, limit: usize| {
        // SAFETY: a part of the caller's buffer.
        check(unsafe { libc::write(fd, buf.wrapping_add(done), limit.min(len - done)) })
    };
    if descriptor::is_stdout_or_stderr(fd) || len > MAX_LEN || regular::is_known(fd) {
        return write(0, len);
    }
    // SAFETY: the caller's arguments.
    match unsafe { send::send(fd, buf, len, 0) } {
        result if failed_with(&result, ENOTSOCK) => write_other(fd, len, write),
        result => result,
    }
}

pub(crate) unsafe fn writev(fd: c_int, iov: *const iovec, count: c_int) -> io::Result<usize> {
    // SAFETY: the caller's arguments, here and below.
    let write_whole = || check(unsafe { libc::writev(fd, iov, count) });
    // SAFETY: as above.
    let Some(buffers) = (unsafe { with_bytes(iov, count) }).filter(|_| !regular::is_known(fd))
    else {
        return write_whole();
    };
    // SAFETY: as above.
    let result = unsafe { send::sendmsg(fd, &buffers::message(buffers), 0) };
    if !failed_with(&result, ENOTSOCK) {
        return result;
    }
    let len = buffers::total(buffers);
    write_other(fd, len, |done, limit| {
        if done == 0 && len <= limit {
            return write_whole();
        }
        let part = buffers::part(buffers, done, limit);
        // SAFETY: these are parts of the caller's buffers.
        check(unsafe { libc::writev(fd, part.as_ptr(), part.len() as c_int) })
    })
}

/// The buffers, unless they are empty or the kernel would refuse the list.
///
/// # Safety
///
/// As for `readv`.
unsafe fn with_bytes<'a>(iov: *const iovec, count: c_int) -> Option<&'a [iovec]> {
    let is_valid = !iov.is_null() && (0..=libc::UIO_MAXIOV).contains(&count);
    // SAFETY: the caller's promise.
    let buffers = is_valid.then(|| unsafe { buffers::array(iov, count as usize) });
    buffers.filter(|buffers| (1..=MAX_LEN).contains(&buffers::total(buffers)))
}

fn read_other(fd: c_int, read: impl Fn() -> io::Result<usize>) -> io::Result<usize> {
    let Some((kind, file)) = pollable(fd) else { return read() };
    let mut call = Call::new(fd, Direction::Recv)?.finishing_if(command::is_read_to_end);
    if !descriptor::blocks(fd, Direction::Recv) {
        call.never_wait();
        call.be_fair(|| true)?;
        return call.retry(read);
    } else if kind != Kind::Pipe && is_timed_terminal(fd) {
        return read();
    }
    call.be_fair(|| true)?;
    let mut is_first = kind == Kind::Pipe;
    call.retry(|| match if_ready(fd, file, Direction::Recv, &read) {
        result
            if mem::take(&mut is_first)
                && failed_with(&result, libc::EAGAIN)
                && if_free(file, Direction::Recv, || Ok(is_unused_fifo(fd))).unwrap_or(false) =>
        {
            Ok(0)
        }
        result => result,
    })
}

/// Whether this is an empty FIFO with no writer. A read then gives 0, but `poll` reports nothing unless there has
/// been a writer since the open. `tee` tells the two apart, and takes no byte. It also gives 0 if another
/// reader empties the pipe meanwhile.
fn is_unused_fifo(fd: c_int) -> bool {
    !descriptor::is_anonymous_pipe(fd)
        && io::pipe().is_ok_and(|(_reader, scrap)| {
            // SAFETY: no memory is passed.
            unsafe { libc::tee(fd, scrap.as_raw_fd(), 1, libc::SPLICE_F_NONBLOCK) == 0 }
        })
}

/// `write` is given the count of bytes that have gone, and how many more it may write.
fn write_other(
    fd: c_int,
    len: usize,
    write: impl Fn(usize, usize) -> io::Result<usize>,
) -> io::Result<usize> {
    let could_wait = |_: &_| len > 0 && descriptor::blocks(fd, Direction::Send);
    let Some((kind, file)) = pollable(fd).filter(could_wait) else { return write(0, len) };
    let attempt = |done, limit| if_ready(fd, file, Direction::Send, || write(done, limit));
    let mut call = Call::new(fd, Direction::Send)?;
    call.be_fair(|| true)?;
    match kind {
        // A pipe that polls as writable has room for this much, and a longer write is not atomic.
        Kind::Pipe => call.move_all(|| len, |done| attempt(done, PIPE_BUF)),
        // A device may take each write as one packet.
        _ => call.retry(|| attempt(0, len)),
    }
}

/// The kind and identity of a descriptor that the patch may wait for.
fn pollable(fd: c_int) -> Option<(Kind, u64)> {
    let identity = descriptor::identify(fd).ok();
    identity.filter(|&(kind, _)| kind == Kind::File).inspect(|_| regular::remember(fd));
    identity.filter(|&(kind, _)| kind != Kind::File && !descriptor::is_stdout_or_stderr(fd))
}

/// Whether this is a terminal whose reads give up after `VTIME`, without ever polling as ready.
fn is_timed_terminal(fd: c_int) -> bool {
    // SAFETY: zeros are a valid `termios`, and the call writes no more than one.
    unsafe {
        let mut modes: libc::termios = mem::zeroed();
        libc::tcgetattr(fd, &mut modes) == 0
            && modes.c_lflag & libc::ICANON == 0
            && modes.c_cc[libc::VMIN] == 0
    }
}
