//! A connection that has left HTTP for another protocol.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use crate::transport::{self, Transport};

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
    pub(crate) early: Bytes,
    /// Nothing else reads or writes it now, so its TLS may wait for the socket.
    pub(crate) transport: Arc<Transport>,
}

impl Upgraded {
    pub(crate) fn new(early: &[u8], transport: Arc<Transport>) -> Self {
        Self { early: Bytes::copy_from_slice(early), transport }
    }

    /// Makes reads and writes fail with `WouldBlock` where they would wait.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.transport.socket.set_nonblocking(nonblocking)
    }
}

impl Read for Upgraded {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let mut socket = &self.transport.socket;
        match &self.transport.tls {
            _ if !self.early.is_empty() => (&mut self.early).reader().read(buf),
            None => socket.read(buf),
            Some(tls) => {
                // The client may be waiting for output that is held back.
                match tls.transmit(&mut socket) {
                    Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
                    _ => transport::decrypt(&**tls, &mut socket, buf),
                }
            }
        }
    }
}

impl Write for Upgraded {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        match self.transport.tls {
            None => (&self.transport.socket).write(buf),
            Some(_) => self.write_vectored(&[IoSlice::new(buf)]),
        }
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut socket = &self.transport.socket;
        let Some(tls) = &self.transport.tls else { return socket.write_vectored(bufs) };
        tls.transmit(&mut socket)?;
        let count = tls.encrypt(bufs)?;
        // The bytes have been taken, so a failure is for the next call to report.
        let _ = tls.transmit(&mut socket);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.transport.tls.as_ref().map_or(Ok(()), |tls| tls.transmit(&mut &self.transport.socket))
    }
}

impl Drop for Upgraded {
    fn drop(&mut self) {
        self.transport.try_to_say_goodbye();
        // The connection's task shares the socket, and may go on for long.
        let _ = self.transport.socket.close();
    }
}

/// The socket, to wait for. Reading or writing through it would bypass TLS and the buffers.
#[cfg(unix)]
impl std::os::fd::AsFd for Upgraded {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.transport.socket.lend()
    }
}

/// The socket, to wait for. Reading or writing through it would bypass TLS and the buffers.
#[cfg(windows)]
impl std::os::windows::io::AsSocket for Upgraded {
    fn as_socket(&self) -> std::os::windows::io::BorrowedSocket<'_> {
        self.transport.socket.lend()
    }
}

impl fmt::Debug for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgraded").finish_non_exhaustive()
    }
}
