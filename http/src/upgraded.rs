//! A connection that has left HTTP for another protocol.

use std::fmt;
use std::io::{self, IoSlice, Read, Write};

use bytes::{Buf, Bytes};

use crate::socket::{Blocking, Socket};

/// The connection after [`Body::upgrade`](crate::Body::upgrade): a blocking stream, inside TLS if the
/// request was. With TLS, a write may be held back until `flush`.
///
/// The server's limits no longer apply to it, so bound its waits with `withy::with_timeout`.
///
/// To wait for its input or for something else, make it [non-blocking](Self::set_nonblocking), read until
/// that gives `WouldBlock`, and only then wait for its descriptor: until then, input may be buffered
/// that the descriptor knows nothing of.
pub struct Upgraded {
    /// What came behind the request, and was read along with it.
    early: Bytes,
    stream: Box<dyn Blocking>,
}

impl Upgraded {
    pub(crate) fn new(early: Bytes, stream: Box<dyn Blocking>) -> Self {
        // A copy, since a slice would keep all of hyper's buffer.
        Self { early: Bytes::copy_from_slice(&early), stream }
    }

    /// Makes reads and writes fail with `WouldBlock` where they would wait.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket().set_nonblocking(nonblocking)
    }

    pub(crate) fn socket(&self) -> &dyn Socket {
        self.stream.socket()
    }
}

impl Read for Upgraded {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if self.early.is_empty() {
            self.stream.read(buf)
        } else {
            (&mut self.early).reader().read(buf)
        }
    }
}

impl Write for Upgraded {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.stream.write(buf)
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.stream.write_vectored(bufs)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl fmt::Debug for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgraded").finish_non_exhaustive()
    }
}
