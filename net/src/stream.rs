//! A server's side of a connection, TCP or Unix, with the calls that withy's own protocols need.

use std::io::{self, IoSlice, Read, Write};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::net::{self, RecvFlags, Shutdown};
use socket2::SockRef;
use withy_runtime::internal::send_in_batch;

use crate::socket::opened;
use crate::sys::{self, BorrowedFd, SEND};
use crate::tcp::TcpStream;

/// A send that waits looks this often, within its patience, at whether the peer is taking bytes.
const LOOKS: u32 = 64;

/// An accepted connection.
#[derive(Debug)]
pub enum Stream {
    /// Over TCP.
    Tcp(TcpStream),
    /// Over a Unix socket.
    #[cfg(unix)]
    Unix(crate::unix::UnixStream),
}

/// Evaluates `$call` with the stream's `Socket`, whichever type that has.
macro_rules! with_socket {
    ($stream:expr, $socket:ident => $call:expr) => {
        match $stream {
            Stream::Tcp(TcpStream($socket)) => $call,
            #[cfg(unix)]
            Stream::Unix(crate::unix::UnixStream($socket)) => $call,
        }
    };
}

/// Calls that wait.
impl Stream {
    /// Reads, and gives `None` if nothing has come within `time`.
    #[inline]
    pub fn read_within(&self, time: Option<Duration>, buf: &mut [u8]) -> io::Result<Option<usize>> {
        let read = with_socket!(self, socket => {
            socket.green.set_read_timeout(time)?;
            socket.read(buf)
        });
        read.map(Some).or_else(|error| if sys::is_timeout(&error) { Ok(None) } else { Err(error) })
    }

    /// Has the sends below fail once the peer has taken nothing for `time`.
    pub fn set_patience(&self, time: Option<Duration>) -> io::Result<()> {
        let between_looks = time.map(|time| (time / LOOKS).max(Duration::from_nanos(1)));
        with_socket!(self, socket => socket.green.set_write_timeout(between_looks))
    }

    /// Sends some of `bytes`.
    #[inline]
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.persist(|socket| {
            send_in_batch(socket, bytes).unwrap_or_else(|| Ok(net::send(socket, bytes, SEND)?))
        })
    }

    /// Calls `try_to_send` until it gives anything but `WouldBlock`, and waits for room in between.
    pub fn send_with<R>(&self, mut try_to_send: impl FnMut() -> io::Result<R>) -> io::Result<R> {
        let mut strikes = Strikes::default();
        loop {
            match with_socket!(self, socket => socket.green.send_with(|_| try_to_send())) {
                Err(error) if strikes.forgive(&error, self) => {}
                result => return result,
            }
        }
    }

    #[inline]
    fn persist<R>(&self, mut send: impl FnMut(BorrowedFd<'_>) -> io::Result<R>) -> io::Result<R> {
        self.send_with(|| with_socket!(self, socket => send(sys::borrow(&*socket.std()?))))
    }

    /// Sends up to `most` bytes from the position of `file`, without copying them. Gives `None` where the
    /// system cannot, and 0 at the file's end.
    #[cfg(target_os = "linux")]
    pub fn send_file(&self, file: BorrowedFd<'_>, most: usize) -> io::Result<Option<usize>> {
        self.persist(|socket| {
            if !sys::reports(&socket, PollFlags::OUT | PollFlags::HUP | PollFlags::ERR) {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            // The call waits for the disk, and no flag forbids that.
            withy_runtime::unblock(|| sys::send_file(socket, file, most))
        })
    }

    /// Sets the read and write timeouts, for use as a plain `Read` and `Write`.
    pub fn set_timeouts(&self, time: Option<Duration>) -> io::Result<()> {
        with_socket!(self, socket => {
            socket.green.set_read_timeout(time).and(socket.green.set_write_timeout(time))
        })
    }

    /// See [`TcpStream::hang_up`].
    pub fn hang_up(&self, quiet: Duration) -> io::Result<()> {
        match self {
            Self::Tcp(stream) => stream.hang_up(quiet),
            #[cfg(unix)]
            Self::Unix(stream) => stream.hang_up(quiet),
        }
    }
}

/// Calls for futures under `block_on`. They never switch tasks, and ignore the timeouts.
impl Stream {
    /// Reads.
    pub fn poll_read(&self, context: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        with_socket!(self, socket => socket.poll_read(context, buf))
    }

    /// Sends some of `bufs`.
    pub fn poll_send(
        &self,
        context: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        with_socket!(self, socket => socket.poll_write_vectored(context, bufs))
    }

    /// Is ready when a read would not have to wait. It takes no input.
    pub fn poll_input(&self, context: &mut Context<'_>) -> Poll<()> {
        let look =
            |has_input| if has_input { Ok(1) } else { Err(io::ErrorKind::WouldBlock.into()) };
        let polled = with_socket!(self, socket => {
            withy_runtime::internal::poll_read(&socket.green, context, 1, |_| look(self.has_input()))
        });
        polled.map(drop)
    }
}

/// Calls that never wait.
impl Stream {
    /// Sends some of `bufs`, or fails with `WouldBlock`.
    pub fn try_send(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        with_socket!(self, socket => sys::send_vectored(&*socket.std()?, bufs))
    }

    /// Whether a read would not have to wait.
    pub fn has_input(&self) -> bool {
        with_socket!(self, socket => socket.has_input())
    }

    /// Whether the peer has closed, or has finished sending. Linux tells of that even behind unread input.
    pub fn has_ended(&self) -> bool {
        let ended = with_socket!(self, socket => opened(|it| {
            Ok(sys::reports(it, sys::SHUT_DOWN | PollFlags::HUP | PollFlags::ERR)
                || sys::recv(it, &mut [0], RecvFlags::PEEK).is_ok_and(|count| count == 0))
        })(socket.green.get_ref()));
        ended.unwrap_or(true)
    }

    /// How many of the bytes that were sent the peer has yet to acknowledge. It is 0 where nothing tells.
    pub fn unacknowledged(&self) -> usize {
        match self {
            Self::Tcp(TcpStream(socket)) => {
                socket.std().map_or(0, |it| sys::unacknowledged_bytes(sys::borrow(&*it)))
            }
            // What a Unix socket has sent is with its peer already.
            #[cfg(unix)]
            Self::Unix(_) => 0,
        }
    }

    /// Sends the end of the stream.
    pub fn finish_sending(&self) -> io::Result<()> {
        with_socket!(self, socket => Ok(net::shutdown(&*socket.std()?, Shutdown::Write)?))
    }

    /// Chooses whether the close is a reset, which tells a TCP peer that the end was not meant.
    pub fn reset_on_close(&self, is_reset: bool) -> io::Result<()> {
        let linger = is_reset.then_some(Duration::ZERO);
        with_socket!(self, socket => SockRef::from(&*socket.std()?).set_linger(linger))
    }

    /// See [`TcpStream::close`].
    pub fn close(&self) -> io::Result<()> {
        with_socket!(self, socket => sys::close(&socket.green))
    }

    /// See [`TcpStream::set_nonblocking`].
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        with_socket!(self, socket => socket.set_nonblocking(nonblocking))
    }

    /// The descriptor, for other code than withy's.
    pub fn lend(&self) -> BorrowedFd<'_> {
        with_socket!(self, socket => socket.lend())
    }
}

impl Read for &Stream {
    #[inline]
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        with_socket!(*self, socket => socket.read(buf))
    }
}

impl Write for &Stream {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        with_socket!(*self, socket => socket.write(buf))
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        with_socket!(*self, socket => socket.write_vectored(bufs))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The looks in a row at which a waiting send has found that the peer took nothing.
///
/// The kernel reports room only once a third of its buffer is free, and that may hold megabytes. So a send
/// can wait for minutes while the peer reads steadily.
#[derive(Default)]
struct Strikes {
    count: u32,
    unacknowledged: usize,
}

impl Strikes {
    /// Whether the send that failed with `error` should go on waiting.
    #[cold]
    fn forgive(&mut self, error: &io::Error, stream: &Stream) -> bool {
        if !sys::is_timeout(error) {
            return false;
        }
        let before = std::mem::replace(&mut self.unacknowledged, stream.unacknowledged());
        self.count = if self.unacknowledged < before { 0 } else { self.count + 1 };
        self.count < LOOKS
    }
}
