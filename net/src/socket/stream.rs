//! Reads and writes on stream sockets.

use std::io::{self, IoSlice, IoSliceMut};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, Shutdown};
use withy_runtime::internal::{recv_in_batch, send_in_batch};
use withy_runtime::{Cancelled, checkpoint, with_timeout};

use super::{Socket, StdSocket, opened};
use crate::sys::{self, SEND, reports};

/// `IOV_MAX`. The kernel refuses a call with more buffers, so as in std the rest are left out.
pub(super) const MAX_BUFFERS: usize = 1024;

impl<T: StdSocket> Socket<T> {
    #[inline(always)]
    pub(crate) fn read(&self, buf: &mut [u8]) -> io::Result<usize> {
        let len = buf.len();
        let recv = opened(
            #[inline(always)]
            |socket: &T| {
                recv_in_batch(sys::borrow(socket), buf)
                    .unwrap_or_else(|| sys::recv(socket, buf, RecvFlags::empty()))
            },
        );
        match self.green.read_with(len, recv) {
            Ok(read) => self.or_reset(read),
            Err(error) => self.failed_recv(len, error),
        }
    }

    pub(crate) fn read_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let count = bufs.len().min(MAX_BUFFERS);
        let bufs = &mut bufs[..count];
        match bufs.iter().map(|buf| buf.len()).sum() {
            // std calls `readv`, which unlike `recvmsg` does nothing when there is no room.
            0 => self.std().map(|_| 0),
            len => {
                let recv = |socket: &T| sys::recv_vectored(socket, bufs);
                self.or_reset(self.green.read_with(len, opened(recv))?)
            }
        }
    }

    #[inline(always)]
    pub(crate) fn write(&self, buf: &[u8]) -> io::Result<usize> {
        self.send_all(
            buf.len(),
            #[inline(always)]
            |socket, sent| {
                // A later part must follow its look for a pending error at once.
                let batched =
                    if sent == 0 { send_in_batch(sys::borrow(socket), buf) } else { None };
                batched.unwrap_or_else(|| Ok(net::send(socket, &buf[sent..], SEND)?))
            },
        )
    }

    pub(crate) fn write_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        let bufs = &bufs[..bufs.len().min(MAX_BUFFERS)];
        match bufs.iter().map(|buf| buf.len()).sum() {
            // Likewise `writev`, which then succeeds even on a broken connection.
            0 => self.std().map(|_| 0),
            len => self.send_all(len, |socket, sent| match skip(bufs, sent) {
                (rest, 0) => sys::send_vectored(socket, rest),
                (rest, offset) => Ok(net::send(socket, &rest[0][offset..], SEND)?),
            }),
        }
    }

    /// Whether a read would not have to wait.
    pub(crate) fn has_input(&self) -> bool {
        sys::open(self.green.get_ref()).map_or(true, |socket| {
            reports(&*socket, PollFlags::IN | PollFlags::HUP | PollFlags::ERR)
        })
    }

    /// Ends writing, and discards input until its end, or until there has been none for `quiet` and
    /// the output is no longer `in_transit`.
    #[cold]
    pub(crate) fn hang_up(&self, quiet: Duration, in_transit: fn(&T) -> bool) -> io::Result<()> {
        net::shutdown(&*self.std()?, Shutdown::Write)?;
        // On the heap, since a stack keeps the pages that it has touched.
        let mut discarded = vec![0; 16 * 1024];
        loop {
            // A zero would make this spin while output is in transit.
            let quiet = quiet.max(Duration::from_millis(1));
            match with_timeout(quiet, || self.read(&mut discarded)) {
                Ok(0) => return Ok(()),
                Ok(_) => {}
                Err(error) if Cancelled::from_io(&error).is_some() => {
                    checkpoint()?;
                    if !self.has_input() && !in_transit(&*self.std()?) {
                        return Ok(());
                    }
                }
                // The socket's own read timeout is shorter than `quiet`.
                Err(error) if sys::is_timeout(&error) && !self.green.nonblocking()? => {
                    if !in_transit(&*self.std()?) {
                        return Ok(());
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Sends `len` bytes, as a blocking `send` does. `send_rest` is told how many have gone. Once
    /// some have, whatever ends the call early gives their count and not an error.
    #[inline(always)]
    fn send_all(
        &self,
        len: usize,
        mut send_rest: impl FnMut(&T, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut sent = 0;
        let result = self.green.send_with(opened(
            #[inline(always)]
            |socket: &T| {
                // A failed `send` would use up the pending error, which belongs to the next call, even
                // one on a clone.
                if sent > 0 && reports(socket, PollFlags::ERR) {
                    return Ok(());
                }
                sent += send_rest(socket, sent)?;
                if sent < len { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            },
        ));
        result.map_or_else(|error| self.failed_send(sent, error), |()| Ok(sent))
    }

    #[cold]
    pub(super) fn failed_send(&self, sent: usize, error: io::Error) -> io::Result<usize> {
        match (sent, Errno::from_io_error(&error)) {
            (0, Some(sys::BROKEN_PIPE)) => Err(self.take_reset().unwrap_or(error)),
            (0, _) => Err(error),
            // It came between the look for a pending error and the `send`.
            (_, Some(Errno::CONNRESET)) => {
                self.owes_reset.store(true, Relaxed);
                Ok(sent)
            }
            _ => Ok(sent),
        }
    }

    /// The result of a receive of `len` bytes. Once the kernel has told of a reset, it gives the end.
    #[inline(always)]
    pub(crate) fn or_reset(&self, len: usize) -> io::Result<usize> {
        if len == 0 { self.take_reset().map_or(Ok(0), Err) } else { Ok(len) }
    }

    #[cold]
    pub(crate) fn take_reset(&self) -> Option<io::Error> {
        self.owes_reset.swap(false, Relaxed).then(|| Errno::CONNRESET.into())
    }
}

/// The buffers that hold the bytes after the first `count`, and where those start in the first one.
fn skip<'a, 'b>(mut bufs: &'a [IoSlice<'b>], mut count: usize) -> (&'a [IoSlice<'b>], usize) {
    while let [first, rest @ ..] = bufs
        && first.len() <= count
    {
        count -= first.len();
        bufs = rest;
    }
    (bufs, count)
}

#[cfg(all(test, unix))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use rustix::event::{PollFd, poll};

    use super::*;

    /// A stream whose peer left between two parts of a write, just before the second `send`.
    fn reset_in_mid_write() -> Socket<TcpStream> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ours = Socket::adopt(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let mut theirs = Some(listener.accept().unwrap().0);
        let sent = ours.send_all(2, |socket, sent| {
            if let Some(theirs) = theirs.take_if(|_| sent == 1) {
                // A close with input unread is a reset.
                theirs.peek(&mut [0]).unwrap();
                drop(theirs);
                poll(&mut [PollFd::new(socket, PollFlags::IN)], None)?;
            }
            Ok(net::send(socket, b"x", SEND)?)
        });
        assert_eq!(sent.unwrap(), 1);
        ours
    }

    #[test]
    fn a_reset_that_a_partial_write_runs_into_is_told_once_by_the_next_call() {
        let socket = reset_in_mid_write();
        assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);

        let socket = reset_in_mid_write();
        assert_eq!(socket.write(b"x").unwrap_err().kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(socket.write(b"x").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
