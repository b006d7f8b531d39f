//! `AsyncRead` and `AsyncWrite` for the stream sockets, under `block_on`.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};
use rustix::net::{self, SendAncillaryBuffer};
use withy_runtime::internal::{poll_read, poll_send};

use super::stream::MAX_BUFFERS;
use super::{RECV, SEND, Socket, StdSocket};
use crate::TcpStream;
use crate::unix::UnixStream;

impl<T: StdSocket> Socket<T> {
    fn poll_read(&self, context: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        if buf.is_empty() {
            return Poll::Ready(self.std().map(|_| 0));
        }
        let len = buf.len();
        poll_read(&self.green, context, len, |socket| Ok(net::recv(socket, &mut *buf, RECV)?.0))
            .map(|read| self.or_reset(read?))
    }

    fn poll_send(
        &self,
        context: &mut Context<'_>,
        send: impl Fn(&T) -> rustix::io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        poll_send(&self.green, context, |socket| Ok(send(socket)?))
            .map(|sent| sent.or_else(|error| self.failed_send(0, error)))
    }
}

macro_rules! async_read_and_write {
    ($($stream:ty),*) => {$(
        /// Needs the feature `futures-io`, and panics outside [`block_on`](withy_runtime::block_on).
        /// The stream's read timeout has no effect here: put the `block_on` in a `with_timeout`.
        impl AsyncRead for $stream {
            fn poll_read(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buf: &mut [u8],
            ) -> Poll<io::Result<usize>> {
                self.0.poll_read(context, buf)
            }
        }

        /// The same holds as for `AsyncRead`. Closing shuts down the sending side.
        impl AsyncWrite for $stream {
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.0.poll_send(context, |socket| net::send(socket, buf, SEND))
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                let bufs = &bufs[..bufs.len().min(MAX_BUFFERS)];
                self.0.poll_send(context, |socket| {
                    net::sendmsg(socket, bufs, &mut SendAncillaryBuffer::default(), SEND)
                })
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(match self.0.std()?.shutdown(Shutdown::Write) {
                    // The peer has closed it already.
                    Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
                    result => result,
                })
            }
        }
    )*};
}

async_read_and_write!(TcpStream, UnixStream);
