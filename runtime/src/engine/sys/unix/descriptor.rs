//! Asking about descriptors, waiting for them on a plain thread, and closing one in place.

use std::io;
use std::mem::ManuallyDrop;
pub(crate) use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use crate::engine::sys::readiness::{Direction, Sock};

/// Whether every call fails on a descriptor that a [`Placeholder`] has replaced.
pub(crate) const CLOSE_REPLACES: bool = true;

/// Whether a socket can be ready before its poller has an event for it.
pub(crate) const EVENTS_LAG: bool = false;

/// Whether a socket counts as readable once its own receiving side is shut down.
pub(crate) const POLLS_SEE_SHUTDOWN: bool = true;

#[inline]
pub(crate) fn borrow(source: &impl AsFd) -> BorrowedFd<'_> {
    source.as_fd()
}

/// Implements std's traits for lending a descriptor, by way of the method `$lend`.
macro_rules! impl_as_descriptor {
    (<$T:ident> $type:ty, $lend:ident) => {
        impl<$T: AsFd> AsFd for $type {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.$lend()
            }
        }

        impl<$T: AsFd> std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.$lend().as_raw_fd()
            }
        }
    };
}
pub(crate) use impl_as_descriptor;

impl Sock {
    #[inline]
    pub(crate) fn of(descriptor: BorrowedFd<'_>) -> Self {
        Self(descriptor.as_raw_fd() as u32)
    }

    /// For calls that only ask about the descriptor, or change what a poller knows of it. For any other
    /// call, the caller must keep it open.
    pub(crate) fn as_fd(self) -> BorrowedFd<'static> {
        // SAFETY: the former take no data from it, and fail or do no harm if it has been closed.
        unsafe { BorrowedFd::borrow_raw(self.0 as RawFd) }
    }

    /// Reads a socket option that is made of integers. What the kernel does not write stays zero.
    pub(super) fn option<const N: usize>(self, level: i32, name: i32) -> [u32; N] {
        let (mut value, mut len) = ([0; N], 4 * N as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes.
        unsafe { libc::getsockopt(self.0 as _, level, name, value.as_mut_ptr().cast(), &mut len) };
        value
    }
}

pub(crate) fn would_block() -> io::Error {
    Errno::AGAIN.into()
}

/// What a call on one of std's sockets gives when its timeout runs out.
pub(crate) fn timed_out() -> io::Error {
    would_block()
}

pub(crate) fn set_nonblocking(descriptor: BorrowedFd<'_>, on: bool) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(descriptor, on)?)
}

/// Whether a poller has refused a descriptor that has no readiness to report, and that poll(2) counts as
/// ready. epoll does that to a regular file, and kqueue to a device such as `/dev/null`.
pub(crate) fn is_always_ready(error: &io::Error) -> bool {
    let of_kqueue =
        matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENODEV | libc::EOPNOTSUPP));
    error.raw_os_error() == Some(libc::EPERM) || (of_kqueue && !cfg!(target_os = "linux"))
}

/// The descriptor that is readable while `poller` has events. poll(2) has none.
pub(crate) fn poller_sock(poller: &polling::Poller) -> Option<Sock> {
    #[cfg(not(polling_test_poll_backend))]
    return Some(Sock::of(poller.as_fd()));
    #[cfg(polling_test_poll_backend)]
    return (poller, None).1;
}

/// Whether the socket may hold bytes and yet not count as readable (`SO_RCVLOWAT`).
pub(crate) fn has_low_water_mark(sock: Sock) -> bool {
    sock.option(libc::SOL_SOCKET, libc::SO_RCVLOWAT) > [1]
}

/// Whether the socket counts as ready only because it has an error, as with a full error queue.
pub(crate) fn has_only_an_error(sock: Sock, direction: Direction) -> bool {
    let mut entry = [poll_entry(sock, direction)];
    rustix::event::poll(&mut entry, Some(&Timespec::default())).is_ok()
        && entry[0].revents() == PollFlags::ERR
}

fn poll_entry(sock: Sock, direction: Direction) -> PollFd<'static> {
    let flags = if direction == Direction::Recv { PollFlags::IN } else { PollFlags::OUT };
    PollFd::from_borrowed_fd(sock.as_fd(), flags)
}

/// Blocks the thread until one of `socks` is ready, and gives the first that is. It may return early.
pub(crate) fn poll(
    socks: impl IntoIterator<Item = (Sock, Direction)>,
    time: Option<Duration>,
) -> io::Result<Option<usize>> {
    Ok(poll_each(socks, time)?.position(|is_ready| is_ready))
}

/// The same, which says of each whether it is ready.
pub(crate) fn poll_each<S: IntoIterator<Item = (Sock, Direction)>>(
    socks: S,
    time: Option<Duration>,
) -> io::Result<impl Iterator<Item = bool> + use<S>> {
    let mut entries: Vec<_> = socks.into_iter().map(|(sock, way)| poll_entry(sock, way)).collect();
    let time = time.and_then(|time| Timespec::try_from(time).ok());
    match rustix::event::poll(&mut entries, time.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(entries.into_iter().map(|it| !it.revents().is_empty())),
        Err(error) => Err(error.into()),
    }
}

/// A descriptor that any thread can make readable: the end to poll, and the end to write to if that
/// is another.
pub(crate) struct Notifier(OwnedFd, Option<OwnedFd>);

impl Notifier {
    pub(crate) fn new() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        return Ok(Self(rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?, None));
        #[cfg(not(target_os = "linux"))]
        return io::pipe().map(|(reader, writer)| Self(reader.into(), Some(writer.into())));
    }

    pub(crate) fn sock(&self) -> Sock {
        Sock::of(self.0.as_fd())
    }

    pub(crate) fn notify(&self) {
        // An eventfd is full only at 2^64, and a pipe serves for one wait.
        let _ = rustix::io::write(self.1.as_ref().unwrap_or(&self.0), &1_u64.to_ne_bytes());
    }
}

/// The number that tells a socket from all others, if the system gives one.
pub(crate) fn inode(sock: Sock) -> Option<u64> {
    rustix::fs::fstat(sock.as_fd()).ok().map(|status| status.st_ino).filter(|&inode| inode != 0)
}

/// What keeps the number of a closed descriptor taken: a stream socket that was never connected. It
/// needs no path, and every read, write and accept on it fails, with no signal.
pub(crate) struct Placeholder(UnixStream);

impl Placeholder {
    pub(crate) fn new() -> io::Result<Self> {
        let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None)?;
        Ok(Self(socket.into()))
    }

    /// Closes `descriptor` and takes its number, in one step.
    pub(crate) fn replace(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the number is open, stays so, and is never closed through this.
        let mut number = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(descriptor.as_raw_fd()) });
        #[cfg(not(target_vendor = "apple"))]
        rustix::io::dup3(&self.0, &mut number, rustix::io::DupFlags::CLOEXEC)?;
        #[cfg(target_vendor = "apple")]
        rustix::io::dup2(&self.0, &mut number)
            .and_then(|()| rustix::io::fcntl_setfd(&*number, rustix::io::FdFlags::CLOEXEC))?;
        Ok(())
    }
}
