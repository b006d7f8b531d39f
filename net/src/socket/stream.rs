//! Reads and writes on stream sockets.

use std::io::{self, IoSlice, IoSliceMut};

use rustix::event::PollFlags;
use rustix::net::{self, RecvAncillaryBuffer, SendAncillaryBuffer};

use super::{RECV, SEND, Socket, StdSocket, reports};

/// `IOV_MAX`. The kernel refuses a call with more buffers, so as in std the rest are left out.
const MAX_BUFFERS: usize = 1024;

impl<T: StdSocket> Socket<T> {
    #[inline(always)]
    pub(crate) fn read(&self, buf: &mut [u8]) -> io::Result<usize> {
        let len = buf.len();
        let recv = |socket: &T| Ok(net::recv(socket, &mut *buf, RECV)?.0);
        self.green.read_with(len, recv).or_else(|error| self.failed_recv(len, error))
    }

    pub(crate) fn read_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let count = bufs.len().min(MAX_BUFFERS);
        let bufs = &mut bufs[..count];
        match bufs.iter().map(|buf| buf.len()).sum() {
            // std calls `readv`, which unlike `recvmsg` does nothing when there is no room.
            0 => self.std().map(|_| 0),
            len => self.green.read_with(len, |socket| {
                Ok(net::recvmsg(socket, bufs, &mut RecvAncillaryBuffer::default(), RECV)?.bytes)
            }),
        }
    }

    #[inline(always)]
    pub(crate) fn write(&self, buf: &[u8]) -> io::Result<usize> {
        self.send_all(buf.len(), |socket, sent| net::send(socket, &buf[sent..], SEND))
    }

    pub(crate) fn write_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        let bufs = &bufs[..bufs.len().min(MAX_BUFFERS)];
        match bufs.iter().map(|buf| buf.len()).sum() {
            // Likewise `writev`, which then succeeds even on a broken connection.
            0 => self.std().map(|_| 0),
            len => self.send_all(len, |socket, sent| match skip(bufs, sent) {
                (rest, 0) => net::sendmsg(socket, rest, &mut SendAncillaryBuffer::default(), SEND),
                (rest, offset) => net::send(socket, &rest[0][offset..], SEND),
            }),
        }
    }

    /// Sends `len` bytes, as a blocking `send` does. `send_rest` is told how many have gone. Once
    /// some have, whatever ends the call early gives their count and not an error.
    #[inline(always)]
    fn send_all(
        &self,
        len: usize,
        mut send_rest: impl FnMut(&T, usize) -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        let mut sent = 0;
        let result = self.green.send_with(|socket| {
            // A failed `send` would use up the pending error, which belongs to the next call.
            if sent > 0 && reports(socket, PollFlags::ERR) {
                return Ok(());
            }
            sent += send_rest(socket, sent)?;
            if sent < len { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        match result {
            Err(error) if sent == 0 => Err(error),
            _ => Ok(sent),
        }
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
