//! What the six socket types have in common: a std socket inside a `Green`.
//!
//! `O_NONBLOCK` is shared with every duplicate of a descriptor, even in other processes. So where
//! `MSG_DONTWAIT` is enough, the descriptor keeps the mode that the user asked for, and behaves as
//! std's would for whoever else holds it.

mod accept;
mod datagram;
mod stream;

mod futures;

use std::io;
use std::ops::Deref;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::io::{Errno, ioctl_fionbio};
use socket2::{Domain, SockRef, Type};
use withy_runtime::internal::closed;
use withy_runtime::io::Green;
use withy_runtime::{checkpoint, is_cancelled};

use crate::sys::{self, AsFd, BorrowedFd, Held, OwnedFd};

/// Held to write by whoever clears a listener's `O_NONBLOCK`, and to read from a look at the flag to the end of
/// the `accept` that relies on it. No holder waits, so it is a thread's lock: a task that parked for another
/// runtime's would let virtual time run on.
static MODES: RwLock<()> = RwLock::new(());

/// One of std's socket types.
pub(crate) trait StdSocket: AsFd + From<OwnedFd> {
    /// Whether calls would block without `O_NONBLOCK`. `accept` takes no `MSG_DONTWAIT`, and only
    /// Linux is known to honour that flag in every other call.
    const NEEDS_O_NONBLOCK: bool = !cfg!(target_os = "linux");
    /// Whether a receive into an empty buffer gives 0 when its timeout runs out, and not `EAGAIN`.
    const EMPTY_RECV_OUTLASTS_TIMEOUT: bool = false;
}

impl StdSocket for std::net::TcpStream {
    const EMPTY_RECV_OUTLASTS_TIMEOUT: bool = cfg!(target_os = "linux");
}

impl StdSocket for std::net::UdpSocket {}

impl StdSocket for std::net::TcpListener {
    const NEEDS_O_NONBLOCK: bool = true;
}

pub(crate) struct Socket<T: StdSocket> {
    pub(crate) green: Green<Held<T>>,
    /// A write took a reset from the kernel and gave its count instead, so the next call owes it.
    owes_reset: AtomicBool,
    /// Other code has had the descriptor, and may have set options on it.
    pub(crate) is_exposed: AtomicBool,
    /// The descriptor may have a duplicate, whose holder can change its mode at any time.
    is_shared: AtomicBool,
}

impl<T: StdSocket> Socket<T> {
    /// Wraps a socket that std has just made.
    #[inline]
    pub(crate) fn new(socket: T) -> io::Result<Self> {
        if T::NEEDS_O_NONBLOCK {
            ioctl_fionbio(&socket, true)?;
        }
        Ok(Self::adopt(socket))
    }

    /// Makes a stream socket and has `connect` connect it. That call takes no `MSG_DONTWAIT`, so
    /// the socket is non-blocking meanwhile.
    ///
    /// A caller that is cancelled already gets no socket. The peer would see a connection for each
    /// try of a loop that retries, and no such try could wait for anything.
    pub(crate) fn connect_with(
        domain: Domain,
        connect: impl FnOnce(&Green<Held<T>>) -> io::Result<()>,
    ) -> io::Result<Self> {
        if is_cancelled() {
            checkpoint()?;
        }
        #[cfg(target_os = "linux")]
        let socket = socket2::Socket::new(domain, Type::STREAM.nonblocking(), None)?;
        #[cfg(not(target_os = "linux"))]
        let socket = socket2::Socket::new(domain, Type::STREAM, None)?;

        let connecting = Self::new(OwnedFd::from(socket).into())?;
        connect(&connecting.green)?;
        // Wrapping it afresh takes it out of the poller, where it is armed for sending.
        let socket = connecting.into_inner()?;
        ioctl_fionbio(&socket, T::NEEDS_O_NONBLOCK)?;
        Ok(Self::adopt(socket))
    }

    /// Wraps a socket as it is. For one that may have settings already, follow with `take_over`.
    #[inline]
    pub(crate) fn adopt(socket: T) -> Self {
        Self::around(Green::adopt(sys::hold(socket)))
    }

    #[inline]
    pub(crate) fn around(green: Green<Held<T>>) -> Self {
        Self {
            green,
            owes_reset: Default::default(),
            is_exposed: Default::default(),
            is_shared: Default::default(),
        }
    }

    #[inline]
    fn expose(&self) {
        self.is_exposed.store(true, Relaxed);
        self.is_shared.store(true, Relaxed);
    }

    /// The descriptor, for other code than withy's. withy's own calls use [`opened`] or [`Self::std`].
    #[inline]
    pub(crate) fn lend(&self) -> BorrowedFd<'_> {
        self.expose();
        sys::lend(&self.green)
    }

    /// Takes on the mode and the timeouts that the kernel holds for this socket.
    pub(crate) fn take_over(&self) -> io::Result<()> {
        let (green, socket) = (&self.green, &*self.std()?);
        self.expose();
        // Not rustix, which asks for `SO_RCVTIMEO_NEW` and panics at qemu-user's answer.
        green.set_read_timeout(SockRef::from(socket).read_timeout()?)?;
        green.set_write_timeout(SockRef::from(socket).write_timeout()?)?;
        green.set_nonblocking(sys::is_nonblocking(socket)? == Some(true))?;
        if T::NEEDS_O_NONBLOCK {
            ioctl_fionbio(socket, true)?;
        }
        Ok(())
    }

    /// The reverse of `take_over`: leaves the mode and the timeouts with the kernel.
    pub(crate) fn hand_back(&self) -> io::Result<()> {
        let (green, socket) = (&self.green, &*self.std()?);
        let whole = |time: Option<Duration>| time.map(|time| time.max(sys::LEAST_TIMEOUT));
        let (read, write) = (whole(green.read_timeout()?), whole(green.write_timeout()?));
        let options = SockRef::from(socket);
        match options.set_read_timeout(read).and_then(|()| options.set_write_timeout(write)) {
            // XNU refuses every option once both directions are shut down. No call can wait then,
            // and there may still be bytes to read.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {}
            result => result?,
        }
        let _changing = T::NEEDS_O_NONBLOCK.then(|| MODES.write());
        Ok(ioctl_fionbio(socket, green.nonblocking()?)?)
    }

    /// The std socket, for calls that never wait. Fails after `close`.
    #[inline]
    pub(crate) fn std(&self) -> io::Result<impl Deref<Target = T>> {
        if self.green.is_closed() { Err(closed()) } else { sys::open(self.green.get_ref()) }
    }

    pub(crate) fn into_inner(self) -> io::Result<T> {
        sys::into_held(self.green.into_inner_as_is()?)
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        let duplicate = opened(|socket: &T| {
            sys::borrow(socket).try_clone_to_owned().map(T::from).map(sys::hold)
        });
        let clone = Self::around(self.green.try_clone_with(duplicate)?);
        self.expose();
        clone.expose();
        Ok(clone)
    }

    pub(crate) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        if !T::NEEDS_O_NONBLOCK {
            ioctl_fionbio(&*self.std()?, nonblocking)?;
        }
        self.green.set_nonblocking(nonblocking)
    }

    /// What a receive into `len` bytes that ended with `error` gives in std.
    #[cold]
    fn failed_recv(&self, len: usize, error: io::Error) -> io::Result<usize> {
        let excused = T::EMPTY_RECV_OUTLASTS_TIMEOUT && len == 0 && would_block(&error);
        if excused && !self.green.nonblocking()? { Ok(0) } else { Err(error) }
    }

    /// As `Green::recv_with`, but gives `None` once the receiving side has been shut down.
    ///
    /// Linux then reports datagram sockets and Unix listeners as readable for ever, while calls that
    /// may not block still fail with `EAGAIN`. Only a wake-up that brought nothing pays for the check.
    #[inline]
    pub(crate) fn recv_until_shutdown<R>(
        &self,
        mut op: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<Option<R>> {
        let mut retried = false;
        self.green.recv_with(opened(|socket| match op(socket) {
            Err(error)
                if would_block(&error) && retried && sys::reports(socket, sys::SHUT_DOWN) =>
            {
                // The last bytes may have come since that try, along with the shutdown.
                match op(socket) {
                    Err(error) if would_block(&error) => Ok(None),
                    result => result.map(Some),
                }
            }
            result => {
                retried = true;
                result.map(Some)
            }
        }))
    }
}

pub(crate) fn would_block(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

/// Makes an operation on a std socket into one for its `Green`.
#[inline(always)]
pub(crate) fn opened<T, R>(
    mut op: impl FnMut(&T) -> io::Result<R>,
) -> impl FnMut(&Held<T>) -> io::Result<R> {
    #[inline(always)]
    move |held| op(&*sys::open(held)?)
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn bytes_that_come_with_the_end_just_after_an_empty_try_are_not_taken_for_the_end() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (socket, mut theirs) = (Socket::new(ours).unwrap(), Some(theirs));
        socket.green.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        let mut tries = 0;
        let received = socket.recv_until_shutdown(|socket| {
            let result = sys::recv(socket, &mut [0; 8], rustix::net::RecvFlags::empty());
            tries += 1;
            if let Some(mut theirs) = theirs.take_if(|_| tries == 2) {
                theirs.write_all(b"last")?;
            }
            result
        });
        assert_eq!(received.unwrap(), Some(4));
    }
}
