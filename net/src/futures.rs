//! `AsyncRead` and `AsyncWrite` for the stream sockets, under `block_on`.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};

use crate::tcp::TcpStream;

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
                self.0.poll_write(context, buf)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.0.poll_write_vectored(context, bufs)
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

async_read_and_write!(TcpStream);
#[cfg(unix)]
async_read_and_write!(crate::unix::UnixStream);
