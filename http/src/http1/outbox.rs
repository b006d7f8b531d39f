//! A connection's output, which is gathered so that it takes few system calls.
//!
//! Output that is held must not wait for a user's code. So before that runs, the connection wakes its
//! *flusher*, a second task on its worker. That gets its turn when the connection's task waits or is left
//! behind, and sends whatever is then held. It is started at first need, which is a pipelined request or a
//! streamed body.
//!
//! Whoever sends holds the lock meanwhile. The flusher leaves its waker under the same hold in which it has
//! sent everything, so it misses nothing that is added later.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError};
use std::task::Waker;

use withy_runtime::internal::{spawn_scoped_on, worker_index};
use withy_runtime::sync::{Mutex, MutexGuard};
use withy_runtime::task::{self, Builder};
use withy_runtime::{Cancelled, Scope, ScopedJoinHandle};

use crate::transport::Transport;

/// Data of this size is sent from where it is.
const LARGE: usize = 16 << 10;
/// Once this much is held, it is sent before more is added.
const MOST_HELD: usize = 32 << 10;
/// The most data that one write takes. If that is cancelled halfway, the rest is copied.
const MOST_AT_ONCE: usize = 1 << 20;

/// The connection's own handle on its outbox.
pub(super) struct Output<'scope, 'env> {
    pub(super) outbox: Arc<Outbox>,
    tasks: &'scope Scope<'scope, 'env>,
    flusher: Option<ScopedJoinHandle<'scope, ()>>,
    /// Something has been added since the last flush from here.
    is_holding: bool,
}

/// What the connection shares with its flusher, and with a body that must send `100 Continue`.
pub(super) struct Outbox {
    pub(super) transport: Arc<Transport>,
    held: Mutex<Held>,
    /// Whether `held` has the flusher's waker. It changes only under the lock.
    is_flusher_waiting: AtomicBool,
}

#[derive(Default)]
pub(super) struct Held {
    pub(super) bytes: Vec<u8>,
    /// Where the data begins of a chunk that has no size line yet, and may still grow.
    chunk_start: Option<usize>,
    /// The client waits for `100 Continue`.
    pub(super) owes_continue: bool,
    /// How much has been sent in all.
    pub(super) sent: u64,
    /// Why a send has failed. All later ones fail too.
    failure: Option<ErrorKind>,
    flusher: Option<Waker>,
}

impl<'scope, 'env> Output<'scope, 'env> {
    pub(super) fn new(transport: Arc<Transport>, tasks: &'scope Scope<'scope, 'env>) -> Self {
        let outbox = Arc::new(Outbox {
            transport,
            held: Mutex::default(),
            is_flusher_waiting: false.into(),
        });
        Self { outbox, tasks, flusher: None, is_holding: false }
    }

    #[inline]
    pub(super) fn is_holding(&self) -> bool {
        self.is_holding
    }

    /// Lets `add` add to the output.
    #[inline]
    pub(super) fn add<T>(
        &mut self,
        add: impl FnOnce(&mut Held, &Transport) -> io::Result<T>,
    ) -> io::Result<T> {
        self.is_holding = true;
        let (mut held, transport) = (self.outbox.lock()?, &*self.outbox.transport);
        if held.bytes.len() >= MOST_HELD || held.failure.is_some() {
            held.flush(transport)?;
        }
        add(&mut held, transport)
    }

    #[inline]
    pub(super) fn flush(&mut self) -> io::Result<()> {
        if self.is_holding {
            self.outbox.lock()?.flush(&self.outbox.transport)?;
            self.is_holding = false;
        }
        Ok(())
    }

    /// Has what is held sent by the time that this task waits.
    #[inline]
    pub(super) fn flush_soon(&mut self) -> io::Result<()> {
        if self.flusher.is_none() {
            return self.start_flusher();
        }
        if self.outbox.is_flusher_waiting.load(Relaxed) {
            let mut held = self.outbox.lock()?;
            self.outbox.is_flusher_waiting.store(false, Relaxed);
            let waker = held.flusher.take();
            drop(held);
            waker.into_iter().for_each(Waker::wake);
        }
        Ok(())
    }

    #[cold]
    fn start_flusher(&mut self) -> io::Result<()> {
        let (builder, outbox) =
            (Builder::new().name("HTTP output".to_owned()), self.outbox.clone());
        let flush = move || drop(outbox.flush_when_woken());
        self.flusher = spawn_scoped_on(builder, worker_index(), self.tasks, flush).ok();
        if self.flusher.is_none() { self.flush() } else { Ok(()) }
    }

    pub(super) fn stop_flusher(&mut self) {
        if let Some(flusher) = self.flusher.take() {
            flusher.cancel();
            let _ = flusher.join();
        }
    }

    /// Whether the connection's whole output is small.
    pub(super) fn is_short(&self) -> bool {
        self.outbox.lock().is_ok_and(|held| held.sent + (held.bytes.len() as u64) < LARGE as u64)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.outbox.lock().is_ok_and(|held| held.failure.is_some())
    }
}

impl Drop for Output<'_, '_> {
    fn drop(&mut self) {
        self.flusher.iter().for_each(ScopedJoinHandle::cancel);
    }
}

impl Outbox {
    #[inline]
    pub(super) fn lock(&self) -> Result<MutexGuard<'_, Held>, Cancelled> {
        Ok(self.held.lock_cancellable()?.unwrap_or_else(PoisonError::into_inner))
    }

    fn flush_when_woken(&self) -> io::Result<()> {
        loop {
            let mut held = self.lock()?;
            held.flush(&self.transport)?;
            held.flusher = Some(task::waker());
            self.is_flusher_waiting.store(true, Relaxed);
            drop(held);
            task::park()?;
        }
    }

    /// Tells the client to send its body, unless the response has begun.
    pub(super) fn send_continue(&self) -> io::Result<()> {
        let mut held = self.lock()?;
        held.pay_continue();
        held.flush(&self.transport)
    }
}

impl Held {
    pub(super) fn pay_continue(&mut self) {
        if std::mem::take(&mut self.owes_continue) {
            self.bytes.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
    }

    /// Takes some of a body's `data`, in a chunk or as it is, and gives how much.
    #[inline]
    pub(super) fn write(
        &mut self,
        data: &[u8],
        is_chunked: bool,
        to: &Transport,
    ) -> io::Result<usize> {
        if data.len() < LARGE {
            if is_chunked && !data.is_empty() {
                self.chunk_start.get_or_insert(self.bytes.len());
            }
            self.bytes.extend_from_slice(data);
            return Ok(data.len());
        }
        let data = &data[..data.len().min(MOST_AT_ONCE)];
        if is_chunked {
            self.begin_chunk(data.len() as u64);
        }
        match self.send(data, if is_chunked { b"\r\n" } else { b"" }, to) {
            Err(error) if self.failure.is_some() => Err(error),
            // After a cancel the rest is held, and the next write reports it.
            _ => Ok(data.len()),
        }
    }

    /// Adds the line that comes before a chunk of this size.
    pub(super) fn begin_chunk(&mut self, size: u64) {
        self.end_chunk();
        let _ = write!(self.bytes, "{size:x}\r\n");
    }

    /// Frames the chunk that small writes have made.
    #[inline]
    fn end_chunk(&mut self) {
        if let Some(start) = self.chunk_start.take() {
            let end = self.bytes.len();
            let _ = write!(self.bytes, "{:x}\r\n", end - start);
            let line = self.bytes.len() - end;
            self.bytes[start..].rotate_right(line);
            self.bytes.extend_from_slice(b"\r\n");
        }
    }

    #[inline]
    pub(super) fn flush(&mut self, to: &Transport) -> io::Result<()> {
        self.end_chunk();
        if let Some(kind) = self.failure {
            return Err(lost(kind));
        }
        while !self.bytes.is_empty() {
            let count =
                to.send(&[IoSlice::new(&self.bytes)]).map_err(|it| self.note_failure(it))?;
            if count == self.bytes.len() {
                self.bytes.clear();
            } else {
                self.bytes.drain(..count);
            }
            self.sent += count as u64;
        }
        to.flush().map_err(|error| self.note_failure(error))
    }

    /// Sends what is held, and then `data` and `end`. Whatever a cancel leaves of them is held.
    #[inline(never)]
    fn send(&mut self, data: &[u8], end: &[u8], to: &Transport) -> io::Result<()> {
        let mut parts = [&self.bytes[..], data, end].map(IoSlice::new);
        let (mut unsent, mut result) = (&mut parts[..], Ok(()));
        while !unsent.is_empty() && result.is_ok() {
            result = to.send(unsent).map(|count| {
                IoSlice::advance_slices(&mut unsent, count);
                self.sent += count as u64;
            });
        }
        if unsent.is_empty() {
            self.bytes.clear();
        } else {
            self.bytes = unsent.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        }
        result.and_then(|()| to.flush()).map_err(|error| self.note_failure(error))
    }

    /// Keeps the error of a send, unless it is a cancel.
    #[cold]
    pub(super) fn note_failure(&mut self, error: io::Error) -> io::Error {
        if Cancelled::from_io(&error).is_some() {
            return error;
        }
        let is_timeout = error.kind() == ErrorKind::WouldBlock;
        lost(*self.failure.insert(if is_timeout { ErrorKind::TimedOut } else { error.kind() }))
    }
}

fn lost(kind: ErrorKind) -> io::Error {
    io::Error::new(kind, format!("the client no longer takes this response: {kind}"))
}
