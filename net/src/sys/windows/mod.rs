//! Sockets on Windows. No call takes a flag against blocking, so each socket is non-blocking.

mod held;

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::net::TcpStream;
pub(crate) use std::os::windows::io::{
    AsSocket as AsFd, BorrowedSocket as BorrowedFd, OwnedSocket as OwnedFd,
};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketAddrAny};
use socket2::SockRef;

pub(crate) use self::held::{Held, close, hold, into_held, lend, open};

pub(crate) const SEND: SendFlags = SendFlags::empty();
pub(crate) const LEAST_TIMEOUT: Duration = Duration::from_millis(1);
pub(crate) const BROKEN_PIPE: Errno = Errno::SHUTDOWN;
pub(crate) const SHUT_DOWN: PollFlags = PollFlags::HUP;
pub(crate) const DESCRIPTOR_ADVICE: &str = "";

#[inline]
pub(crate) fn borrow(socket: &impl AsFd) -> BorrowedFd<'_> {
    socket.as_socket()
}

macro_rules! descriptor_traits {
    ($name:ident) => {
        impl std::os::windows::io::AsSocket for $name {
            fn as_socket(&self) -> std::os::windows::io::BorrowedSocket<'_> {
                self.0.lend()
            }
        }

        impl std::os::windows::io::AsRawSocket for $name {
            fn as_raw_socket(&self) -> std::os::windows::io::RawSocket {
                self.0.lend().as_raw_socket()
            }
        }

        impl std::os::windows::io::IntoRawSocket for $name {
            fn into_raw_socket(self) -> std::os::windows::io::RawSocket {
                std::os::windows::io::OwnedSocket::from(self).into_raw_socket()
            }
        }

        #[allow(unsafe_code)]
        impl std::os::windows::io::FromRawSocket for $name {
            unsafe fn from_raw_socket(socket: std::os::windows::io::RawSocket) -> Self {
                // SAFETY: the caller promises, as this trait asks, an open socket that it owns.
                unsafe { std::os::windows::io::OwnedSocket::from_raw_socket(socket) }.into()
            }
        }
    };
}
pub(crate) use descriptor_traits;

/// As in std, a socket that is shut down is at its end.
pub(crate) fn recv(socket: &impl AsFd, buf: &mut [u8], flags: RecvFlags) -> io::Result<usize> {
    match net::recv(socket, buf, flags) {
        Err(Errno::SHUTDOWN) => Ok(0),
        result => Ok(result?.0),
    }
}

pub(crate) fn recv_from(
    socket: &impl AsFd,
    buf: &mut [u8],
    flags: RecvFlags,
) -> io::Result<(usize, Option<SocketAddrAny>)> {
    let (len, _, from) = net::recvfrom(socket, buf, flags)?;
    Ok((len, from))
}

pub(crate) fn recv_vectored(socket: &impl AsFd, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    (&*SockRef::from(socket)).read_vectored(bufs)
}

pub(crate) fn send_vectored(socket: &impl AsFd, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
    SockRef::from(socket).send_vectored(bufs)
}

pub(crate) fn is_nonblocking(_: &impl AsFd) -> io::Result<Option<bool>> {
    Ok(None)
}

pub(crate) fn is_timeout(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::TIMEDOUT)
}

pub(crate) fn timed_out() -> io::Error {
    Errno::TIMEDOUT.into()
}

pub(crate) fn is_connecting(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::WOULDBLOCK)
}

/// A socket has its peer's address as soon as it starts to connect, so that proves nothing.
pub(crate) fn is_connected(stream: &TcpStream) -> bool {
    let conditions = conditions(stream, PollFlags::OUT);
    conditions.intersects(PollFlags::OUT) && !conditions.contains(PollFlags::ERR)
}

/// `WSAPoll` refuses to be asked for an error or a hang-up, and tells of the end only as the latter.
pub(crate) fn reports(socket: &impl AsFd, condition: PollFlags) -> bool {
    let end = if condition.intersects(PollFlags::IN) { PollFlags::HUP } else { PollFlags::empty() };
    conditions(socket, condition & (PollFlags::IN | PollFlags::OUT)).intersects(condition | end)
}

fn conditions(socket: &impl AsFd, asked: PollFlags) -> PollFlags {
    let mut entries = [PollFd::new(socket, asked)];
    let polled = rustix::event::poll(&mut entries, Some(&Timespec::default()));
    polled.map_or(PollFlags::empty(), |_| entries[0].revents())
}

pub(crate) fn reports_every_byte(_: BorrowedFd<'_>) -> bool {
    true
}

pub(crate) const END_OF_STREAM: usize = 0;

/// Nothing tells.
pub(crate) fn unacknowledged_bytes(_: BorrowedFd<'_>) -> usize {
    0
}

/// Handles have no limit to come near.
pub(crate) fn number(_: &impl AsFd) -> u64 {
    0
}

pub(crate) fn descriptor_limit() -> u64 {
    u64::MAX
}
