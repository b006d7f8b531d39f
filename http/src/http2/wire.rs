//! A connection's bytes as `h2` reads and writes them, and a count of what the client has taken.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::transport::Transport;

/// The least that a read asks for.
const SMALLEST_READ: usize = 1024;

pub(super) struct Wire {
    transport: Arc<Transport>,
    meter: Arc<Meter>,
    /// What was read before the connection was known to speak HTTP/2.
    early: Bytes,
    /// How much the next read asks for. That much must be zeroed first, so it follows the traffic.
    read_size: usize,
}

/// Only the connection's task uses it.
#[derive(Default)]
pub(super) struct Meter {
    written: AtomicU64,
    is_blocked: AtomicBool,
}

impl Meter {
    pub(super) fn written(&self) -> u64 {
        self.written.load(Relaxed)
    }

    /// Whether the last write or flush found no room.
    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked.load(Relaxed)
    }
}

impl Wire {
    pub(super) fn new(transport: Arc<Transport>, meter: Arc<Meter>, early: Bytes) -> Self {
        Self { transport, meter, early, read_size: SMALLEST_READ }
    }

    fn note<T>(&self, written: Poll<T>) -> Poll<T> {
        self.meter.is_blocked.store(written.is_pending(), Relaxed);
        written
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.early.is_empty() {
            let count = self.early.len().min(buf.remaining());
            buf.put_slice(&self.early.split_to(count));
            return Poll::Ready(Ok(()));
        }
        let room = buf.initialize_unfilled_to(self.read_size.min(buf.remaining()));
        let count = ready!(self.transport.poll_read(context, room))?;
        self.read_size = (2 * count).max(self.read_size / 2).max(SMALLEST_READ);
        buf.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.note(self.transport.poll_send(context, bufs)))?;
        self.meter.written.store(self.meter.written() + count as u64, Relaxed);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.note(self.transport.poll_flush(context))
    }

    /// Only flushes: the close lingers.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
