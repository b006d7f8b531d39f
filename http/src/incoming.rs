//! A request's body, and the limits on its size and on its slowness.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, BufRead, ErrorKind, Read};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use http::StatusCode;
use http_body::{Frame, SizeHint};
use withy_runtime::future::{Sleep, sleep};
use withy_runtime::{block_on, time};

use crate::limits::Limits;

/// A body only trickles once it has fallen behind this many bytes a second by so many idle timeouts.
const SLOWEST_RATE: u32 = 256;
const MOST_TIMEOUTS_BEHIND: u32 = 4;

/// A poll is pending once for so many bytes. axum's multipart parser gathers all that is ready before it parses
/// any, which with a fast client could be the whole body.
const PAUSE_EVERY: u64 = 256 << 10;

/// A request's body. It is `Read` and `BufRead`, and for tower services an [`http_body::Body`].
///
/// The client can send only a little more than has been read, so memory does not follow the body's size.
/// A client that asks with `Expect: 100-continue` is told to go on at the first read.
///
/// A read fails if the caller is cancelled, and otherwise only through the client's fault. Later reads
/// then fail in the same way, and unless the response has begun, the client gets the status below in
/// place of any other that the handler gives.
///
/// | The body | Error kind | Status |
/// |---|---|---|
/// | Is larger than [`max_body_size`](crate::Server::max_body_size), or than its route's `BodyLimit` | `FileTooLarge` | 413 |
/// | Stops coming for [`idle_timeout`](crate::Server::idle_timeout) | `TimedOut` | 408 |
/// | Falls behind 256 bytes a second by four times that | `TimedOut` | 408 |
/// | Is malformed or cut short | `InvalidData` | 400 |
///
/// To call a handler in a test, make one from bytes: `Request::new(Incoming::from(b"hi".to_vec()))`.
#[derive(Default)]
pub struct Incoming {
    /// Received, and not yet read.
    chunk: Bytes,
    /// `None` if nothing more can come.
    rest: Option<Box<Rest>>,
}

struct Rest {
    source: Box<dyn Source>,
    received: u64,
    /// What `received` was at the last pause.
    paused_at: u64,
    /// A route may change it.
    max_size: Arc<AtomicU64>,
    idle_timeout: Duration,
    /// There while a read waits: since when, and the time at which it fails.
    wait: Option<(Instant, Sleep)>,
    /// The time spent waiting that the bytes since have not made up for.
    behind: Duration,
    fault: Arc<OnceLock<Fault>>,
    /// The runtime that reads for a poller outside `block_on`.
    #[cfg(feature = "tokio")]
    home: Option<crate::ferry::Home>,
}

/// One protocol's side of a body that has yet to arrive.
pub(crate) trait Source: Send + Sync {
    fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Broken>>;
    /// How many more bytes the client has promised.
    fn remaining(&self) -> Option<u64>;
    /// Whether it is known that no frame is left.
    fn has_ended(&self) -> bool;

    /// What lies behind a `Broken`, if that is known.
    fn take_fault(&mut self) -> Option<Fault> {
        None
    }
}

/// A body that has come with its head.
impl Source for Bytes {
    fn poll_frame(&mut self, _: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Broken>> {
        Poll::Ready(Ok(Some(Frame::data(std::mem::take(self)))))
    }

    fn remaining(&self) -> Option<u64> {
        Some(self.len() as u64)
    }

    fn has_ended(&self) -> bool {
        self.is_empty()
    }
}

/// The body is malformed or cut short.
pub(crate) struct Broken;

/// What the client did wrong.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
    kind: ErrorKind,
}

impl Fault {
    pub(crate) fn too_large(max_size: u64) -> Self {
        let message = format!("the request's body is larger than the limit of {max_size} bytes");
        Self { status: StatusCode::PAYLOAD_TOO_LARGE, message, kind: ErrorKind::FileTooLarge }
    }

    fn silent(time: Duration) -> Self {
        let message = format!("no more of the request's body came for {time:?}");
        Self { status: StatusCode::REQUEST_TIMEOUT, message, kind: ErrorKind::TimedOut }
    }

    fn trickling() -> Self {
        let message = format!("the request's body is slower than {SLOWEST_RATE} bytes a second");
        Self { status: StatusCode::REQUEST_TIMEOUT, message, kind: ErrorKind::TimedOut }
    }

    fn broken() -> Self {
        let message = "the request's body is malformed or cut short".to_owned();
        Self { status: StatusCode::BAD_REQUEST, message, kind: ErrorKind::InvalidData }
    }

    /// The fault that has caused `error`, if one has.
    #[cfg(feature = "axum")]
    pub(crate) fn behind<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |it| it.source())
            .find_map(|it| it.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
    }

    /// The failure of a body that layers have wrapped, and perhaps decompressed.
    #[cfg(feature = "axum")]
    pub(crate) fn of_layers(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut causes = std::iter::successors(Some(error), |it| it.source());
        let message = format!("cannot read the request's body: {error}");
        match Self::behind(error) {
            Some(fault) => fault.clone(),
            None if causes.any(|it| it.is::<http_body_util::LengthLimitError>()) => {
                Self { message, ..Self::too_large(0) }
            }
            None => Self { message, ..Self::broken() },
        }
    }

    fn to_error(&self) -> io::Error {
        io::Error::new(self.kind, self.clone())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl Incoming {
    pub(crate) fn new(source: Box<dyn Source>, limits: &Limits) -> Self {
        let rest = Rest {
            source,
            received: 0,
            paused_at: 0,
            max_size: Arc::new(limits.max_body_size.into()),
            idle_timeout: limits.idle_timeout,
            wait: None,
            behind: Duration::ZERO,
            fault: Arc::default(),
            #[cfg(feature = "tokio")]
            home: None,
        };
        Self { chunk: Bytes::new(), rest: Some(Box::new(rest)) }
    }

    /// A body whose `source` reads another `Incoming`, which keeps the limits.
    #[cfg(feature = "tokio")]
    pub(crate) fn unlimited(source: Box<dyn Source>) -> Self {
        let none =
            Limits { max_body_size: u64::MAX, idle_timeout: Duration::MAX, ..Limits::default() };
        Self::new(source, &none)
    }

    /// Lets any executor poll it from now on, through a task of the caller's runtime.
    #[cfg(feature = "tokio")]
    pub(crate) fn let_travel(&mut self, serving: &crate::ferry::Serving) {
        if let Some(rest) = &mut self.rest {
            rest.home = serving.home();
        }
    }

    pub(crate) fn whole(bytes: Bytes) -> Self {
        Self { chunk: bytes, rest: None }
    }

    /// Has the first read check the size of a body that has come whole, as it does any other's.
    pub(crate) fn check_when_read(&mut self, limits: &Limits) {
        if self.rest.is_none() && !self.chunk.is_empty() {
            *self = Self::new(Box::new(std::mem::take(&mut self.chunk)), limits);
        }
    }

    #[cfg(feature = "axum")]
    pub(crate) fn max_size(&self) -> Option<Arc<AtomicU64>> {
        self.rest.as_ref().map(|rest| rest.max_size.clone())
    }

    /// Where the client's fault will be noted, if there is a body to have one.
    pub(crate) fn fault(&self) -> Option<Arc<OnceLock<Fault>>> {
        self.rest.as_ref().map(|rest| rest.fault.clone())
    }

    fn poll_rest(&mut self, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        if let Some(fault) = rest.fault.get() {
            return Poll::Ready(Some(Err(fault.to_error())));
        }
        Poll::Ready(match ready!(rest.poll_frame(context)) {
            Ok(frame) => {
                if frame.is_none() || rest.source.has_ended() {
                    self.rest = None;
                }
                frame.map(Ok)
            }
            Err(fault) => Some(Err(rest.fault.get_or_init(|| fault).to_error())),
        })
    }
}

impl Rest {
    fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        let max_size = self.max_size.load(Relaxed);
        // This comes before a client that asks is told to continue.
        if self.received.saturating_add(self.source.remaining().unwrap_or(0)) > max_size {
            return Poll::Ready(Err(Fault::too_large(max_size)));
        }
        let Poll::Ready(frame) = self.source.poll_frame(context) else {
            return self.poll_patience(context).map(Err);
        };
        let frame =
            frame.map_err(|Broken| self.source.take_fault().unwrap_or_else(Fault::broken))?;
        let size = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        if let Some((since, _)) = self.wait.take() {
            // A handler whose read has timed out may come back much later.
            self.behind += (time::now() - since).min(self.idle_timeout);
        }
        self.behind = self.behind.saturating_sub(Duration::from_secs(size) / SLOWEST_RATE);
        self.received += size;
        let fits = self.received <= max_size;
        Poll::Ready(if fits { Ok(frame) } else { Err(Fault::too_large(max_size)) })
    }

    /// Is ready when the client has kept a read waiting for too long.
    fn poll_patience(&mut self, context: &mut Context<'_>) -> Poll<Fault> {
        let limit = self.idle_timeout;
        let left = limit.saturating_mul(MOST_TIMEOUTS_BEHIND).saturating_sub(self.behind);
        let (_, alarm) = self.wait.get_or_insert_with(|| (time::now(), sleep(left.min(limit))));
        ready!(Pin::new(alarm).poll(context));
        Poll::Ready(if left < limit { Fault::trickling() } else { Fault::silent(limit) })
    }
}

impl BufRead for Incoming {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.chunk.is_empty() && self.rest.is_some() {
            // The spent chunk would keep the source from reading into the same memory again.
            self.chunk = Bytes::new();
            if let Some(frame) = block_on(poll_fn(|context| self.poll_rest(context)))? {
                self.chunk = frame?.into_data().unwrap_or_default();
            }
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, count: usize) {
        self.chunk.advance(count.min(self.chunk.len()));
    }
}

impl Read for Incoming {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if buf.is_empty() {
            return Ok(0);
        }
        let count = self.fill_buf()?.read(buf)?;
        self.consume(count);
        Ok(count)
    }
}

/// Poll it under [`block_on`], as [`serve_tower`](crate::Server::serve_tower) does. With the feature `tokio`, a
/// service may also hand it to another executor's task.
impl http_body::Body for Incoming {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        #[cfg(feature = "tokio")]
        if !withy_runtime::internal::is_in_block_on()
            && let Some(home) = self.rest.as_mut().and_then(|rest| rest.home.take())
        {
            crate::ferry::start(home, &mut self)?;
        }
        if let Some(rest) =
            self.rest.as_mut().filter(|it| it.received - it.paused_at >= PAUSE_EVERY)
        {
            rest.paused_at = rest.received;
            context.waker().wake_by_ref();
            return Poll::Pending;
        } else if self.chunk.is_empty() {
            return self.poll_rest(context);
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.chunk)))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunk.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.source.remaining());
        rest.map(|rest| SizeHint::with_exact(rest.saturating_add(self.chunk.len() as u64)))
            .unwrap_or_default()
    }
}

impl From<Vec<u8>> for Incoming {
    fn from(bytes: Vec<u8>) -> Self {
        Self::whole(bytes.into())
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").field("left", &http_body::Body::size_hint(self).exact()).finish()
    }
}
