//! Asking about sockets, waiting for them on a plain thread, and closing one in place.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Shutdown, UdpSocket};
use std::os::windows::io::AsRawSocket;
pub(crate) use std::os::windows::io::{
    AsSocket as AsFd, BorrowedSocket as BorrowedFd, OwnedSocket as OwnedFd, RawSocket as RawFd,
};
use std::time::Duration;
use std::{io, ptr, thread};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use socket2::SockRef;
use windows_sys::Wdk::Foundation::{NtQueryObject, ObjectBasicInformation};
use windows_sys::Win32::System::WindowsProgramming::PUBLIC_OBJECT_BASIC_INFORMATION;

use crate::engine::sys::readiness::{Direction, Sock};

pub(crate) const CLOSE_REPLACES: bool = false;
pub(crate) const EVENTS_LAG: bool = true;
pub(crate) const POLLS_SEE_SHUTDOWN: bool = false;

#[inline]
pub(crate) fn borrow(source: &impl AsFd) -> BorrowedFd<'_> {
    source.as_socket()
}

macro_rules! impl_as_descriptor {
    (<$T:ident> $type:ty, $lend:ident) => {
        impl<$T: AsFd> AsFd for $type {
            fn as_socket(&self) -> BorrowedFd<'_> {
                self.$lend()
            }
        }

        impl<$T: AsFd> std::os::windows::io::AsRawSocket for $type {
            fn as_raw_socket(&self) -> std::os::windows::io::RawSocket {
                self.$lend().as_raw_socket()
            }
        }
    };
}
pub(crate) use impl_as_descriptor;

impl Sock {
    /// Only the low 32 bits of a handle are significant.
    #[inline]
    pub(crate) fn of(socket: BorrowedFd<'_>) -> Self {
        Self(socket.as_raw_socket() as u32)
    }

    /// For calls that only ask about the socket, or change what a poller knows of it. For any other
    /// call, the caller must keep it open.
    pub(crate) fn as_fd(self) -> BorrowedFd<'static> {
        // SAFETY: the former take no data from it, and fail or do no harm if it has been closed.
        unsafe { BorrowedFd::borrow_raw(self.0.into()) }
    }
}

pub(crate) fn would_block() -> io::Error {
    Errno::WOULDBLOCK.into()
}

pub(crate) fn timed_out() -> io::Error {
    Errno::TIMEDOUT.into()
}

pub(crate) fn set_nonblocking(socket: BorrowedFd<'_>, on: bool) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(socket, on)?)
}

pub(crate) fn is_always_ready(_: &io::Error) -> bool {
    false
}

/// A poller cannot itself be polled.
pub(crate) fn poller_sock<P>(_: &P) -> Option<Sock> {
    None
}

pub(crate) fn has_low_water_mark(_: Sock) -> bool {
    false
}

pub(crate) fn has_only_an_error(_: Sock, _: Direction) -> bool {
    false
}

pub(crate) fn poll(
    socks: impl IntoIterator<Item = (Sock, Direction)>,
    time: Option<Duration>,
) -> io::Result<Option<usize>> {
    Ok(poll_each(socks, time)?.position(|is_ready| is_ready))
}

pub(crate) fn poll_each<S: IntoIterator<Item = (Sock, Direction)>>(
    socks: S,
    time: Option<Duration>,
) -> io::Result<impl Iterator<Item = bool> + use<S>> {
    // `IN` would count urgent data too, which no read takes.
    let flag = |way| if way == Direction::Recv { PollFlags::RDNORM } else { PollFlags::OUT };
    let asked: Vec<_> = socks.into_iter().map(|(sock, way)| (sock, flag(way))).collect();
    // A socket that comes twice may get only one of its answers.
    let mut all = BTreeMap::<Sock, PollFlags>::new();
    asked.iter().for_each(|&(sock, flag)| *all.entry(sock).or_insert(flag) |= flag);
    let entry = |(sock, &flags): (&Sock, _)| PollFd::from_borrowed_fd(sock.as_fd(), flags);
    let mut entries: Vec<_> = all.iter().map(entry).collect();
    // `WSAPoll` takes the milliseconds as an `int`, and refuses an empty set.
    let time = time.unwrap_or(Duration::MAX).min(Duration::from_secs(3600));
    if entries.is_empty() {
        thread::sleep(time);
    } else {
        match rustix::event::poll(&mut entries, Timespec::try_from(time).ok().as_ref()) {
            Ok(_) => all.values_mut().zip(entries).for_each(|(flags, it)| *flags = it.revents()),
            // None of them is open any more. Windows documents the first error for that, and Wine gives
            // the second.
            Err(Errno::INVAL | Errno::NOTSOCK) => {
                all.values_mut().for_each(|flags| *flags = PollFlags::NVAL)
            }
            Err(error) => return Err(error.into()),
        }
    }
    let trouble = PollFlags::ERR | PollFlags::HUP | PollFlags::NVAL;
    Ok(asked.into_iter().map(move |(sock, flag)| all[&sock].intersects(flag | trouble)))
}

/// A socket that is connected to itself, and so takes nobody else's datagrams.
pub(crate) struct Notifier(UdpSocket);

impl Notifier {
    pub(crate) fn new() -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect(socket.local_addr()?)?;
        Ok(Self(socket))
    }

    pub(crate) fn sock(&self) -> Sock {
        Sock::of(self.0.as_socket())
    }

    pub(crate) fn notify(&self) {
        // It serves for one wait, so it is never full.
        let _ = self.0.send(&[0]);
    }
}

pub(crate) fn inode(_: Sock) -> Option<u64> {
    None
}

/// Nothing can take over a handle, so the socket itself keeps its number taken.
pub(crate) struct Placeholder;

impl Placeholder {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self)
    }

    /// Ends the socket's connection, unless a duplicate holds it too.
    pub(crate) fn replace(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        if !has_duplicate(socket) {
            // This fails where there is no connection to end.
            let _ = SockRef::from(&socket).shutdown(Shutdown::Both);
        }
        Ok(())
    }
}

fn has_duplicate(socket: BorrowedFd<'_>) -> bool {
    let mut info = PUBLIC_OBJECT_BASIC_INFORMATION::default();
    let handle = ptr::without_provenance_mut(socket.as_raw_socket() as usize);
    let (len, place) = (size_of_val(&info) as u32, (&raw mut info).cast());
    // SAFETY: it writes at most `len` bytes.
    unsafe { NtQueryObject(handle, ObjectBasicInformation, place, len, ptr::null_mut()) };
    info.HandleCount > 1
}
