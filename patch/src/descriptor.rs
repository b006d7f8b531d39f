//! What the kernel says about a descriptor. It is asked afresh for each call: a table of our own
//! would go stale, since other processes and raw system calls change modes unseen.

use std::ffi::{c_int, c_short};
use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, mem};

pub(crate) use withy_runtime::internal::Direction;
use withy_runtime::internal::{self, Registration};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Socket,
    Pipe,
    /// A terminal, an eventfd, or anything else that can be polled.
    Device,
    /// A regular file, a directory or a disk: always ready, however slow.
    File,
}

/// Turns C's way of failing into Rust's.
pub(crate) fn check(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

pub(crate) fn fail<T>(code: c_int) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

pub(crate) fn failed_with<T>(result: &io::Result<T>, code: c_int) -> bool {
    matches!(result, Err(error) if error.raw_os_error() == Some(code))
}

/// Repeats a poll whose timeout is zero until no signal interrupts it. The kernel gives even such a
/// one `EINTR` if nothing is ready and a signal is pending.
pub(crate) fn uninterrupted(mut poll: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        let result = poll();
        if !failed_with(&result, libc::EINTR) {
            return result;
        }
    }
}

/// Enters `fd` in the runtime's table, so that a close is heard of. It may fail if `fd` is not open.
pub(crate) fn register(fd: RawFd) -> io::Result<Registration> {
    if !internal::has_entry(fd) {
        status_flags(fd)?;
    }
    // SAFETY: it or a number near it has been open, so it is not negative, and `close` has a hook.
    Ok(unsafe { internal::register(fd) })
}

/// std holds a thread lock while it writes to these, which a second task must not meet.
pub(crate) fn is_stdout_or_stderr(fd: RawFd) -> bool {
    fd == libc::STDOUT_FILENO || fd == libc::STDERR_FILENO
}

pub(crate) fn status(fd: RawFd) -> io::Result<libc::stat> {
    // SAFETY: zeros are a valid `stat`, and the kernel writes no more than one.
    unsafe {
        let mut status: libc::stat = mem::zeroed();
        check(libc::fstat(fd, &mut status)).map(|_| status)
    }
}

/// Whether the descriptor is an end of a pipe that has no name in the file system.
pub(crate) fn is_anonymous_pipe(fd: RawFd) -> bool {
    const PIPEFS_MAGIC: i64 = 0x5049_5045;
    // SAFETY: zeros are a valid `statfs`, and the kernel writes no more than one.
    unsafe {
        let mut system: libc::statfs = mem::zeroed();
        libc::fstatfs(fd, &mut system) == 0 && i128::from(system.f_type) == PIPEFS_MAGIC.into()
    }
}

/// The kind of file, and a number that tells it from others and is never zero. Its duplicates share that,
/// unless it is a device: all eventfds have one inode, and so do all the masters of terminals.
pub(crate) fn identify(fd: RawFd) -> io::Result<(Kind, u64)> {
    let status = status(fd)?;
    let kind = match status.st_mode & libc::S_IFMT {
        libc::S_IFSOCK => Kind::Socket,
        libc::S_IFIFO => Kind::Pipe,
        libc::S_IFREG | libc::S_IFDIR | libc::S_IFBLK => Kind::File,
        _ => Kind::Device,
    };
    let file = if kind == Kind::Device { fd as u64 } else { status.st_dev << 32 ^ status.st_ino };
    Ok((kind, file << 1 | 1))
}

pub(crate) fn status_flags(fd: RawFd) -> io::Result<c_int> {
    // SAFETY: no memory is passed.
    check(unsafe { libc::fcntl(fd, libc::F_GETFL) }).map(|flags| flags as c_int)
}

pub(crate) fn set_status_flags(fd: RawFd, flags: c_int) -> io::Result<()> {
    // SAFETY: no memory is passed.
    check(unsafe { libc::fcntl(fd, libc::F_SETFL, flags) }).map(drop)
}

/// Whether a descriptor with these status flags was opened for this direction.
pub(crate) fn permits(flags: c_int, direction: Direction) -> bool {
    let other_only = if direction == Direction::Recv { libc::O_WRONLY } else { libc::O_RDONLY };
    flags & libc::O_ACCMODE != other_only
}

/// Whether the descriptor is open for this direction, and in blocking mode.
pub(crate) fn blocks(fd: RawFd, direction: Direction) -> bool {
    status_flags(fd).is_ok_and(|flags| flags & libc::O_NONBLOCK == 0 && permits(flags, direction))
}

/// Whether `dup3` with these arguments closes `new`. One that fails must leave its waiters alone.
pub(crate) fn replaces(old: c_int, new: c_int, flags: c_int) -> bool {
    old != new && flags & !libc::O_CLOEXEC == 0 && status_flags(old).is_ok()
}

/// Which of `events` hold right now, with any hang-up or error.
pub(crate) fn events_now(fd: RawFd, events: c_short) -> c_short {
    let mut entry = libc::pollfd { fd, events, revents: 0 };
    // SAFETY: there is one entry.
    let _ = uninterrupted(|| check(unsafe { libc::poll(&mut entry, 1, 0) }));
    entry.revents
}

pub(crate) fn poll_events(direction: Direction) -> c_short {
    if direction == Direction::Recv { libc::POLLIN } else { libc::POLLOUT }
}

pub(crate) fn is_ready(fd: RawFd, direction: Direction) -> bool {
    events_now(fd, poll_events(direction)) != 0
}

pub(crate) fn is_socket(fd: RawFd) -> bool {
    option(fd, libc::SO_TYPE).is_some()
}

pub(crate) fn is_connected(fd: RawFd) -> bool {
    peer_address_len(fd).is_some()
}

/// Whether a Unix socket's peer has no name and was made by this process, as by `socketpair`.
pub(crate) fn is_own_pair(fd: RawFd) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    peer_address_len(fd) == Some(size_of::<libc::sa_family_t>())
        && read_option(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, &mut peer)
        && peer.pid.cast_unsigned() == std::process::id()
}

fn peer_address_len(fd: RawFd) -> Option<usize> {
    let mut address = libc::sockaddr { sa_family: 0, sa_data: [0; 14] };
    let mut len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes.
    (unsafe { libc::getpeername(fd, &mut address, &mut len) } == 0).then_some(len as usize)
}

/// Whether a call has failed because its connection broke. The kernel reports that to one call only, and
/// later ones find what looks like an orderly end.
pub(crate) fn has_broken<T>(result: &io::Result<T>) -> bool {
    use libc::{
        ECONNABORTED, ECONNREFUSED, ECONNRESET, EHOSTDOWN, EHOSTUNREACH, ENETUNREACH, ETIMEDOUT,
    };
    [ECONNRESET, ECONNABORTED, ECONNREFUSED, ETIMEDOUT, EHOSTUNREACH, EHOSTDOWN, ENETUNREACH]
        .into_iter()
        .any(|code| failed_with(result, code))
}

/// Whether a socket holds an error that its next call will report, and clear.
pub(crate) fn has_error(fd: RawFd) -> bool {
    events_now(fd, 0) & libc::POLLERR != 0
}

/// An integer option at the socket level. `None` if the descriptor is no socket.
pub(crate) fn option(fd: RawFd, name: c_int) -> Option<c_int> {
    let mut value = 0;
    read_option(fd, libc::SOL_SOCKET, name, &mut value).then_some(value)
}

/// An integer option of TCP's. `None` if the descriptor is no TCP socket.
pub(crate) fn tcp_option(fd: RawFd, name: c_int) -> Option<c_int> {
    let mut value = 0;
    read_option(fd, libc::IPPROTO_TCP, name, &mut value).then_some(value)
}

/// Whether a TCP socket has passed all that it was given to the network.
pub(crate) fn has_sent_everything(fd: RawFd) -> bool {
    let mut unsent: c_int = 0;
    // SAFETY: the request writes one `int`.
    unsafe { libc::ioctl(fd, libc::SIOCOUTQNSD, &raw mut unsent) == 0 && unsent == 0 }
}

/// `SO_RCVTIMEO` or `SO_SNDTIMEO`, if it is set.
pub(crate) fn timeout(fd: RawFd, direction: Direction) -> Option<Duration> {
    let name = if direction == Direction::Recv { libc::SO_RCVTIMEO } else { libc::SO_SNDTIMEO };
    let mut time = libc::timeval { tv_sec: 0, tv_usec: 0 };
    read_option(fd, libc::SOL_SOCKET, name, &mut time);
    from_timeval(time).filter(|time| !time.is_zero())
}

/// `T` is an integer, or a struct of integers.
fn read_option<T: Copy>(fd: RawFd, level: c_int, name: c_int, value: &mut T) -> bool {
    let mut len = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid `T`.
    unsafe { libc::getsockopt(fd, level, name, (&raw mut *value).cast(), &mut len) == 0 }
}

/// `None` for a time that the kernel refuses.
pub(crate) fn from_timeval(time: libc::timeval) -> Option<Duration> {
    let micros = Duration::from_micros(time.tv_usec.try_into().ok()?);
    Duration::from_secs(time.tv_sec.try_into().ok()?).checked_add(micros)
}

/// `None` for a time that the kernel refuses.
pub(crate) fn from_timespec(time: libc::timespec) -> Option<Duration> {
    let nanos = time.tv_nsec.try_into().ok().filter(|&nanos| nanos < 1_000_000_000)?;
    Some(Duration::new(time.tv_sec.try_into().ok()?, nanos))
}
