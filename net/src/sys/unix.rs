//! Sockets on Unix.

use std::ffi::c_int;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::TcpStream;
use std::ops::Deref;
use std::os::fd::AsRawFd;
pub(crate) use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvFlags, SendAncillaryBuffer, SendFlags, SocketAddrAny,
};
use withy_runtime::io::Green;

const RECV: RecvFlags = RecvFlags::DONTWAIT;
/// The flags with which a send neither blocks nor raises a signal.
pub(crate) const SEND: SendFlags =
    SendFlags::from_bits_retain((libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).cast_unsigned());

/// A socket timeout below this would round to zero, which is no timeout.
pub(crate) const LEAST_TIMEOUT: Duration = Duration::from_micros(1);

/// The error of a send on a connection that has ended.
pub(crate) const BROKEN_PIPE: Errno = Errno::PIPE;

/// What a socket [`reports`] once its receiving side has been shut down.
#[cfg(target_os = "linux")]
pub(crate) const SHUT_DOWN: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
pub(crate) const SHUT_DOWN: PollFlags = PollFlags::HUP;

/// What to add to the message that descriptors have run out.
pub(crate) const DESCRIPTOR_ADVICE: &str = " (`ulimit -n` sets the limit)";

/// A std socket in the form that [`close`] needs. Here any form serves, thanks to `dup2`.
pub(crate) type Held<T> = T;

#[inline]
pub(crate) fn hold<T>(socket: T) -> Held<T> {
    socket
}

#[inline]
pub(crate) fn into_held<T>(held: Held<T>) -> io::Result<T> {
    Ok(held)
}

/// The socket, for calls that never wait. The result must be dropped before a wait, and before the next
/// `open`. After a close this may fail, or give a placeholder.
#[inline(always)]
pub(crate) fn open<T>(held: &Held<T>) -> io::Result<impl Deref<Target = T>> {
    Ok(held)
}

/// The descriptor, for other code than withy's.
#[inline]
pub(crate) fn lend<T: AsFd>(green: &Green<Held<T>>) -> BorrowedFd<'_> {
    green.as_fd()
}

pub(crate) fn close<T: AsFd>(green: &Green<Held<T>>) -> io::Result<()> {
    green.close()
}

#[inline]
pub(crate) fn borrow(socket: &impl AsFd) -> BorrowedFd<'_> {
    socket.as_fd()
}

/// Implements std's traits for borrowed and raw descriptors, for a tuple around a `Socket`.
macro_rules! descriptor_traits {
    ($name:ident) => {
        impl std::os::fd::AsFd for $name {
            #[inline]
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.0.lend()
            }
        }

        impl std::os::fd::AsRawFd for $name {
            #[inline]
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.0.lend().as_raw_fd()
            }
        }

        impl std::os::fd::IntoRawFd for $name {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                std::os::fd::OwnedFd::from(self).into_raw_fd()
            }
        }

        #[allow(unsafe_code)]
        impl std::os::fd::FromRawFd for $name {
            unsafe fn from_raw_fd(fd: std::os::fd::RawFd) -> Self {
                // SAFETY: the caller promises, as this trait asks, an open descriptor that it owns.
                unsafe { std::os::fd::OwnedFd::from_raw_fd(fd) }.into()
            }
        }
    };
}
pub(crate) use descriptor_traits;

#[inline(always)]
pub(crate) fn recv(socket: &impl AsFd, buf: &mut [u8], flags: RecvFlags) -> io::Result<usize> {
    Ok(net::recv(socket, buf, RECV | flags)?.0)
}

#[inline]
pub(crate) fn recv_from(
    socket: &impl AsFd,
    buf: &mut [u8],
    flags: RecvFlags,
) -> io::Result<(usize, Option<SocketAddrAny>)> {
    let (len, _, from) = net::recvfrom(socket, buf, RECV | flags)?;
    Ok((len, from))
}

#[inline]
pub(crate) fn recv_vectored(socket: &impl AsFd, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    Ok(net::recvmsg(socket, bufs, &mut RecvAncillaryBuffer::default(), RECV)?.bytes)
}

#[inline]
pub(crate) fn send_vectored(socket: &impl AsFd, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
    Ok(net::sendmsg(socket, bufs, &mut SendAncillaryBuffer::default(), SEND)?)
}

/// The mode that the socket shares with its duplicates, if the system tells.
pub(crate) fn is_nonblocking(socket: &impl AsFd) -> io::Result<Option<bool>> {
    Ok(Some(fcntl_getfl(socket)?.contains(OFlags::NONBLOCK)))
}

/// Whether this is how a call fails when the socket's own timeout runs out.
pub(crate) fn is_timeout(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

pub(crate) fn timed_out() -> io::Error {
    Errno::AGAIN.into()
}

/// Whether a `connect` that gave this goes on in the background.
pub(crate) fn is_connecting(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR))
}

pub(crate) fn is_connected(stream: &TcpStream) -> bool {
    stream.peer_addr().is_ok()
}

/// Whether the socket has any of these conditions right now.
pub(crate) fn reports(socket: &impl AsFd, condition: PollFlags) -> bool {
    let mut fds = [PollFd::new(socket, condition)];
    retry_on_intr(|| rustix::event::poll(&mut fds, Some(&Timespec::default()))).is_ok()
        && fds[0].revents().intersects(condition)
}

/// Whether `SO_RCVLOWAT` is 1, so that the socket polls as readable as soon as it holds a byte.
pub(crate) fn reports_every_byte(socket: BorrowedFd<'_>) -> bool {
    option(socket, libc::SO_RCVLOWAT) == Some(1)
}

/// What the end of the stream counts for in [`unacknowledged_bytes`].
pub(crate) const END_OF_STREAM: usize = cfg!(target_os = "linux") as usize;

/// How much of what was sent on a TCP socket the peer has yet to acknowledge.
pub(crate) fn unacknowledged_bytes(socket: BorrowedFd<'_>) -> usize {
    #[cfg(target_os = "linux")]
    let request = libc::TIOCOUTQ;
    #[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
    let request = libc::FIONWRITE;
    #[cfg(not(target_vendor = "apple"))]
    let count = {
        let mut count: c_int = 0;
        // SAFETY: the request writes one `int`.
        (unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut count) } == 0).then_some(count)
    };
    #[cfg(target_vendor = "apple")]
    let count = option(socket, libc::SO_NWRITE);
    count.map_or(0, |count| count.max(0) as usize)
}

/// One `sendfile`, on a socket that is otherwise in blocking mode. Gives `None` if it cannot be used.
#[cfg(target_os = "linux")]
pub(crate) fn send_file(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    most: usize,
) -> io::Result<Option<usize>> {
    // The call takes neither `MSG_NOSIGNAL` nor `MSG_DONTWAIT`.
    if !is_sigpipe_ignored() {
        return Ok(None);
    }
    rustix::io::ioctl_fionbio(socket, true)?;
    let sent = rustix::fs::sendfile(socket, file, None, most);
    rustix::io::ioctl_fionbio(socket, false)?;
    match sent {
        Err(Errno::INVAL | Errno::NOSYS) => Ok(None),
        sent => Ok(Some(sent?)),
    }
}

#[cfg(target_os = "linux")]
fn is_sigpipe_ignored() -> bool {
    // SAFETY: all zeros are a valid `sigaction`. With no new action, the call only writes the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The descriptor's number. A new descriptor has the lowest that is free.
pub(crate) fn number(socket: &impl AsFd) -> u64 {
    socket.as_fd().as_raw_fd() as u64
}

/// Every [`number`] is below this.
pub(crate) fn descriptor_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX)
}

fn option(socket: BorrowedFd<'_>, name: c_int) -> Option<c_int> {
    let (mut value, mut len): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    let (socket, place) = (socket.as_raw_fd(), (&raw mut value).cast());
    // SAFETY: the kernel writes at most `len` bytes.
    let result = unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, name, place, &mut len) };
    (result == 0).then_some(value)
}
