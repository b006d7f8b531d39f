//! A connection's bytes, as hyper reads and writes them. What passes is noted in its `Activity`.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_io::{AsyncRead, AsyncWrite};
use hyper::rt::{Read, ReadBufCursor, Write};

use crate::activity::Activity;
use crate::socket::Transport;

/// How every HTTP/2 connection begins.
const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The least that a read asks for.
const SMALLEST_READ: usize = 1024;

pub(crate) struct Wire {
    transport: Box<dyn Transport>,
    activity: Rc<Activity>,
    /// What `poll_is_http2` has read, and hyper has yet to.
    start: Vec<u8>,
    /// How much the next read asks for. hyper's buffer must be zeroed before each read, and all of it
    /// would cost every request time, and every idle connection memory. So this follows the traffic.
    read_size: usize,
}

impl Wire {
    pub(crate) fn new(transport: Box<dyn Transport>, activity: Rc<Activity>) -> Self {
        Self { transport, activity, start: Vec::new(), read_size: SMALLEST_READ }
    }

    pub(crate) fn into_transport(self) -> Box<dyn Transport> {
        self.transport
    }

    /// Reads until the input is known to begin with HTTP/2's preface, or not to.
    pub(crate) fn poll_is_http2(&mut self, context: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let mut buf = [0; SMALLEST_READ];
        while self.start.len() < PREFACE.len() && PREFACE.starts_with(&self.start) {
            match ready!(self.poll_input(context, &mut buf))? {
                0 => break,
                count => self.start.extend_from_slice(&buf[..count]),
            }
        }
        Poll::Ready(Ok(self.start.starts_with(PREFACE)))
    }

    fn poll_input(&mut self, context: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let count = match ready!(Pin::new(&mut self.transport).poll_read(context, buf)) {
            // Many clients end TLS without a goodbye. A request's own framing shows if it was cut short.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            result => result?,
        };
        if count > 0 {
            self.activity.note_input();
        } else if !self.activity.admit_end() {
            return Poll::Pending;
        }
        Poll::Ready(Ok(count))
    }

    fn note_write<T>(&self, written: Poll<T>) -> Poll<T> {
        self.activity.note_write(written.is_pending());
        written
    }

    /// Sends `last_words`, and then the end of the output.
    pub(crate) async fn close(&mut self, mut last_words: &[u8]) -> io::Result<()> {
        while !last_words.is_empty() {
            let write = poll_fn(|context| Pin::new(&mut *self).poll_write(context, last_words));
            last_words = &last_words[write.await?..];
        }
        poll_fn(|context| Pin::new(&mut self.transport).poll_close(context)).await
    }

    /// Throws input away until it ends.
    pub(crate) async fn discard_input(&mut self) -> io::Result<()> {
        let mut buf = vec![0; 16 << 10];
        while poll_fn(|context| self.poll_input(context, &mut buf)).await? > 0 {}
        Ok(())
    }
}

impl Read for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        mut buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.start.is_empty() {
            let count = self.start.len().min(buf.remaining());
            buf.put_slice(&self.start[..count]);
            self.start = self.start.split_off(count);
            return Poll::Ready(Ok(()));
        }
        let size = self.read_size.min(buf.remaining());
        let count = ready!(self.poll_input(context, buf.initialize_unfilled_to(size)))?;
        assert!(count <= size, "a read gives no more than it was asked for");
        self.read_size = (2 * count).max(self.read_size / 2).max(SMALLEST_READ);
        #[allow(unsafe_code)]
        // SAFETY: `size` bytes have been initialised, and `count` is no more than that.
        unsafe {
            buf.advance(count);
        }
        Poll::Ready(Ok(()))
    }
}

impl Write for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.transport).poll_write(context, buf);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.transport).poll_write_vectored(context, bufs);
        self.note_write(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.transport).poll_flush(context);
        self.note_write(flushed)
    }

    /// Only flushes: what follows HTTP may be an upgrade.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
