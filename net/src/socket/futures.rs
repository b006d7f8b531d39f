//! Reads and writes on stream sockets, for futures under `block_on`.

use std::io::{self, IoSlice};
use std::task::{Context, Poll};

use rustix::net::{self, RecvFlags};
use withy_runtime::internal::{poll_read, poll_send};

use super::stream::MAX_BUFFERS;
use super::{Socket, StdSocket, opened};
use crate::sys::{self, SEND};

/// Up to this many bytes, buffers are copied into one: a `send` costs less than a `sendmsg`.
const MAX_GATHERED: usize = 4096;

impl<T: StdSocket> Socket<T> {
    pub(crate) fn poll_read(
        &self,
        context: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if buf.is_empty() {
            return Poll::Ready(self.std().map(|_| 0));
        }
        let len = buf.len();
        let recv = |socket: &T| sys::recv(socket, buf, RecvFlags::empty());
        poll_read(&self.green, context, len, opened(recv)).map(|read| self.or_reset(read?))
    }

    pub(crate) fn poll_write(
        &self,
        context: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, |socket| Ok(net::send(socket, buf, SEND)?))
    }

    pub(crate) fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let bufs = &bufs[..bufs.len().min(MAX_BUFFERS)];
        let len = bufs.iter().map(|buf| buf.len()).fold(0, usize::saturating_add);
        if len > MAX_GATHERED {
            return self.poll_send(context, |socket| sys::send_vectored(socket, bufs));
        }
        let mut gathered = Vec::with_capacity(len);
        bufs.iter().for_each(|buf| gathered.extend_from_slice(buf));
        self.poll_write(context, &gathered)
    }

    fn poll_send(
        &self,
        context: &mut Context<'_>,
        send: impl Fn(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        poll_send(&self.green, context, opened(send))
            .map(|sent| sent.or_else(|error| self.failed_send(0, error)))
    }
}
