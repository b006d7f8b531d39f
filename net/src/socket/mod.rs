//! What the six socket types have in common: a std socket inside a `Green`.
//!
//! `O_NONBLOCK` is shared with every duplicate of a descriptor, even in other processes. So where
//! `MSG_DONTWAIT` is enough, the descriptor keeps the mode that the user asked for, and behaves as
//! std's would for whoever else holds it.

mod accept;
mod datagram;
mod stream;
pub(crate) mod sys;

#[cfg(feature = "futures-io")]
mod futures;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::{Errno, ioctl_fionbio, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags};
use socket2::{Domain, SockRef, Type};
use withy_runtime::internal::Backoff;
use withy_runtime::io::Green;
use withy_runtime::sync::RwLock;
use withy_runtime::{checkpoint, is_cancelled, sleep, time};

const RECV: RecvFlags = RecvFlags::DONTWAIT;
const SEND: SendFlags =
    SendFlags::from_bits_retain((libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).cast_unsigned());

/// Held to write by whoever clears a listener's `O_NONBLOCK`, and to read from a look at the flag to the end of
/// the `accept` that relies on it.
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
impl StdSocket for std::os::unix::net::UnixStream {}
impl StdSocket for std::os::unix::net::UnixDatagram {}

impl StdSocket for std::net::TcpListener {
    const NEEDS_O_NONBLOCK: bool = true;
}

impl StdSocket for std::os::unix::net::UnixListener {
    const NEEDS_O_NONBLOCK: bool = true;
}

pub(crate) struct Socket<T: StdSocket> {
    pub(crate) green: Green<T>,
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
        connect: impl FnOnce(&Green<T>) -> io::Result<()>,
    ) -> io::Result<Self> {
        if is_cancelled() {
            checkpoint()?;
        }
        #[cfg(target_os = "linux")]
        let socket = socket2::Socket::new(domain, Type::STREAM.nonblocking(), None)?;
        #[cfg(not(target_os = "linux"))]
        let socket = socket2::Socket::new(domain, Type::STREAM, None)?;

        let Self { green, .. } = Self::new(OwnedFd::from(socket).into())?;
        connect(&green)?;
        // Wrapping it afresh takes it out of the poller, where it is armed for sending.
        let socket = green.into_inner_as_is()?;
        ioctl_fionbio(&socket, T::NEEDS_O_NONBLOCK)?;
        Ok(Self::adopt(socket))
    }

    /// Wraps a socket as it is. For one that may have settings already, follow with `take_over`.
    #[inline]
    pub(crate) fn adopt(socket: T) -> Self {
        Self::around(Green::adopt(socket))
    }

    #[inline]
    pub(crate) fn around(green: Green<T>) -> Self {
        let (owes_reset, is_exposed, is_shared) = Default::default();
        Self { green, owes_reset, is_exposed, is_shared }
    }

    #[inline]
    fn expose(&self) {
        self.is_exposed.store(true, Relaxed);
        self.is_shared.store(true, Relaxed);
    }

    /// The descriptor, for other code than withy's. withy's own calls use `get_ref` or [`Self::std`].
    #[inline]
    pub(crate) fn lend(&self) -> BorrowedFd<'_> {
        self.expose();
        self.green.as_fd()
    }

    /// Takes on the mode and the timeouts that the kernel holds for this socket.
    pub(crate) fn take_over(&self) -> io::Result<()> {
        let (green, socket) = (&self.green, self.green.get_ref());
        self.expose();
        // Not rustix, which asks for `SO_RCVTIMEO_NEW` and panics at qemu-user's answer.
        green.set_read_timeout(SockRef::from(socket).read_timeout()?)?;
        green.set_write_timeout(SockRef::from(socket).write_timeout()?)?;
        green.set_nonblocking(rustix::fs::fcntl_getfl(socket)?.contains(OFlags::NONBLOCK))?;
        if T::NEEDS_O_NONBLOCK {
            ioctl_fionbio(socket, true)?;
        }
        Ok(())
    }

    /// The reverse of `take_over`: leaves the mode and the timeouts with the kernel.
    pub(crate) fn hand_back(&self) -> io::Result<()> {
        let (green, socket) = (&self.green, self.std()?);
        // Less than a microsecond would round to zero, which is no timeout.
        let whole = |time: Option<Duration>| time.map(|time| time.max(Duration::from_micros(1)));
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
    pub(crate) fn std(&self) -> io::Result<&T> {
        if self.green.is_closed() {
            return Err(io::Error::new(
                io::ErrorKind::NotConnected,
                "the socket or descriptor is closed",
            ));
        }
        Ok(self.green.get_ref())
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        let duplicate = |socket: &T| socket.as_fd().try_clone_to_owned().map(T::from);
        let clone = Self::around(self.green.try_clone_with(duplicate)?);
        self.expose();
        clone.expose();
        Ok(clone)
    }

    pub(crate) fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        if !T::NEEDS_O_NONBLOCK {
            ioctl_fionbio(self.std()?, nonblocking)?;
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
        self.green.recv_with(|socket| match op(socket) {
            Err(error) if would_block(&error) && retried && is_shut_down(socket) => {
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
        })
    }
}

/// Repeats `op` after ever longer pauses while it would block, within the socket's write timeout.
///
/// This is for a Unix `connect` to a full backlog and a Unix `send_to` to a full receiver, whose
/// sockets poll as writable all along.
pub(crate) fn send_with_backoff<T: AsFd, R>(
    green: &Green<T>,
    mut op: impl FnMut(&T) -> io::Result<R>,
) -> io::Result<R> {
    let mut pauses = Backoff::new(Duration::from_micros(50), Duration::from_millis(50));
    let mut full_since = None;
    loop {
        // The inner result hides `EAGAIN` from `send_with`, which would wait on the poller.
        match green.send_with(|socket| Ok(op(socket)))? {
            Err(error) if would_block(&error) && !green.nonblocking()? => {}
            result => return result,
        }
        let now = time::now();
        let waited = now - *full_since.get_or_insert(now);
        let left = green.write_timeout()?.unwrap_or(Duration::MAX).saturating_sub(waited);
        if left.is_zero() {
            return Err(Errno::AGAIN.into());
        }
        sleep(pauses.next().min(left))?;
    }
}

pub(crate) fn would_block(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

fn is_shut_down(socket: impl AsFd) -> bool {
    #[cfg(target_os = "linux")]
    return reports(socket, PollFlags::RDHUP);
    #[cfg(not(target_os = "linux"))]
    return reports(socket, PollFlags::HUP);
}

/// Whether the socket has any of these conditions right now.
fn reports(socket: impl AsFd, condition: PollFlags) -> bool {
    let mut fds = [PollFd::new(&socket, condition)];
    retry_on_intr(|| rustix::event::poll(&mut fds, Some(&Timespec::default()))).is_ok()
        && fds[0].revents().intersects(condition)
}

#[cfg(test)]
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
            let result = rustix::net::recv(socket, &mut [0; 8], RECV);
            tries += 1;
            if let Some(mut theirs) = theirs.take_if(|_| tries == 2) {
                theirs.write_all(b"last")?;
            }
            Ok(result?.0)
        });
        assert_eq!(received.unwrap(), Some(4));
    }
}
