//! What one request's task shares with its connection's: the response on its way to `h2`.
//!
//! The handler leaves data here, and either side *pumps* it on as the client's windows allow. So a whole body
//! needs no task to wait with it, and a writer's small writes are gathered until the connection's next turn.
//!
//! A stream is itself the waker that `h2` is given. A wake, which comes under `h2`'s lock, only marks it as
//! having news and wakes the connection. The state's lock comes before `h2`'s, and is never held across a wait.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use atomic_waker::AtomicWaker;
use bytes::{Bytes, BytesMut};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Response, StatusCode};
use withy_runtime::{CancelToken, task, time};

use crate::connection::Presence;
use crate::linger::Linger;

/// The most of one stream's data that waits inside `h2` for the socket.
pub(super) const SEND_BUFFER: usize = 128 << 10;
/// The most of a writer's data that is gathered here.
const MOST_GATHERED: usize = 32 << 10;

pub(super) struct Stream {
    state: Mutex<State>,
    has_news: AtomicBool,
    connection: Arc<AtomicWaker>,
    /// Made at first need.
    gone: OnceLock<CancelToken>,
}

struct State {
    sender: Sender,
    /// The data to send, in this order.
    queued: Bytes,
    gathered: BytesMut,
    /// There once no more data will come, with any trailers.
    end: Option<Option<Box<HeaderMap>>>,
    /// Since when the client has made no room for the data.
    stalled_since: Option<Instant>,
    /// The handler, while it waits for the data to be taken.
    writer: Option<Waker>,
    is_handled: bool,
    request_body: RequestBody,
}

enum Sender {
    Head(SendResponse<Bytes>),
    Body(SendStream<Bytes>),
    Finished,
    /// The stream is reset, by either side, or the connection has ended.
    Failed,
}

enum RequestBody {
    InUse,
    /// Nobody reads it. To drop it would reset the stream right behind the response. That is allowed, but
    /// clients such as curl 7 then lose the response. So it is thrown away until this time.
    Unwanted(RecvStream, Instant),
    Done,
}

/// What a connection knows of one of its streams.
#[derive(Clone, Copy, Default)]
pub(super) struct Status {
    /// Since when data has waited for the client, and how much.
    pub(super) stall: Option<(Instant, usize)>,
    pub(super) has_failed: bool,
    /// When to stop throwing the request's body away.
    pub(super) discard_until: Option<Instant>,
    pub(super) is_over: bool,
}

/// The connection's side.
impl Stream {
    pub(super) fn new(
        respond: SendResponse<Bytes>,
        has_body: bool,
        connection: Arc<AtomicWaker>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            sender: Sender::Head(respond),
            queued: Bytes::new(),
            gathered: BytesMut::new(),
            end: None,
            stalled_since: None,
            writer: None,
            is_handled: false,
            request_body: if has_body { RequestBody::InUse } else { RequestBody::Done },
        });
        Arc::new(Self {
            state,
            has_news: AtomicBool::new(false),
            connection,
            gone: OnceLock::new(),
        })
    }

    pub(super) fn take_news(&self) -> bool {
        self.has_news.load(SeqCst) && self.has_news.swap(false, SeqCst)
    }

    /// Does whatever can be done for the stream.
    pub(super) fn tend(self: &Arc<Self>, now: Instant) -> Status {
        let mut state = self.lock();
        self.pump(&mut state);
        if let RequestBody::Unwanted(body, until) = &mut state.request_body
            && (*until <= now || discard(body, &self.clone().into()).is_ready())
        {
            state.request_body = RequestBody::Done;
        }
        Status {
            stall: state.stalled_since.map(|since| (since, state.unsent())),
            has_failed: state.check().is_err(),
            discard_until: match state.request_body {
                RequestBody::Unwanted(_, until) => Some(until),
                _ => None,
            },
            is_over: state.is_handled
                && matches!(state.sender, Sender::Finished | Sender::Failed)
                && matches!(state.request_body, RequestBody::Done),
        }
    }

    /// Resets the stream, unless its response has ended.
    pub(super) fn give_up(&self) {
        let mut state = self.lock();
        self.reset(&mut state, Reason::CANCEL);
        state.request_body = RequestBody::Done;
    }
}

/// The handler's side.
impl Stream {
    /// Sends the head. With `whole` that is all of the body, and otherwise [`finish`](Self::finish) ends it.
    pub(super) fn begin(
        self: &Arc<Self>,
        head: Response<()>,
        whole: Option<Bytes>,
    ) -> io::Result<()> {
        let mut state = self.lock();
        let Sender::Head(respond) = &mut state.sender else { return Err(client_has_left()) };
        let is_all = whole.as_ref().is_some_and(Bytes::is_empty);
        match respond.send_response(head, is_all) {
            Ok(_) if is_all => state.sender = Sender::Finished,
            Ok(body) => state.sender = Sender::Body(body),
            Err(_) => self.reset(&mut state, Reason::INTERNAL_ERROR),
        }
        if let (Some(whole), Sender::Body(_)) = (whole, &state.sender) {
            (state.queued, state.end) = (whole, Some(None));
            self.pump(&mut state);
        }
        state.check()
    }

    /// Takes some of `data`, and gives how much.
    pub(super) fn write(self: &Arc<Self>, data: &[u8]) -> io::Result<usize> {
        let mut state = self.wait_until_unsent_is_below(MOST_GATHERED)?;
        let count = data.len().min(MOST_GATHERED);
        state.gathered.extend_from_slice(&data[..count]);
        drop(state);
        self.ring();
        Ok(count)
    }

    pub(super) fn write_bytes(self: &Arc<Self>, data: Bytes) -> io::Result<()> {
        self.wait_until_unsent_is_below(1)?.queued = data;
        self.ring();
        Ok(())
    }

    pub(super) fn flush(self: &Arc<Self>) -> io::Result<()> {
        self.wait_until_unsent_is_below(1).map(drop)
    }

    pub(super) fn finish(self: &Arc<Self>, trailers: Option<HeaderMap>) -> io::Result<()> {
        let mut state = self.lock();
        state.end = Some(trailers.map(Box::new));
        self.pump(&mut state);
        state.check()
    }

    /// Notes that the handler has returned. A response that it has not finished is broken off.
    pub(super) fn note_handled(&self) {
        let mut state = self.lock();
        state.is_handled = true;
        if state.end.is_none() {
            self.reset(&mut state, Reason::INTERNAL_ERROR);
        }
        drop(state);
        self.ring();
    }

    pub(super) fn has_failed(&self) -> bool {
        self.lock().check().is_err()
    }

    /// Tells the client to send its body, unless the response has begun.
    pub(super) fn send_continue(&self) {
        if let Sender::Head(respond) = &mut self.lock().sender {
            let mut interim = Response::new(());
            *interim.status_mut() = StatusCode::CONTINUE;
            // This fails only if the stream is reset, which the read will show.
            let _ = respond.send_informational(interim);
        }
    }

    /// Takes back the request's body, which nobody will read any further.
    pub(super) fn return_body(&self, body: RecvStream) {
        let mut state = self.lock();
        if let RequestBody::InUse = state.request_body {
            state.request_body = match body.is_end_stream() {
                true => RequestBody::Done,
                false => RequestBody::Unwanted(body, time::now() + Linger::FULL.most),
            };
        }
        drop(state);
        self.ring();
    }

    /// The connection ends this wait too, if it gives the stream up.
    fn wait_until_unsent_is_below(
        self: &Arc<Self>,
        count: usize,
    ) -> io::Result<MutexGuard<'_, State>> {
        withy_runtime::internal::spend_budget()?;
        loop {
            let mut state = self.lock();
            if state.unsent() >= count {
                self.pump(&mut state);
            }
            state.check()?;
            if state.unsent() < count {
                return Ok(state);
            }
            state.writer = Some(task::waker());
            drop(state);
            task::park()?;
        }
    }
}

/// Both sides.
impl Stream {
    /// Passes data to `h2` while it has room, and has it wake the stream when there is more to do.
    fn pump(self: &Arc<Self>, state: &mut State) {
        let before = (state.unsent(), state.stalled_since.is_some());
        let is_watched = self.gone.get().is_some();
        if state.send(|| self.clone().into()).is_none()
            || (is_watched && state.is_reset(&self.clone().into()))
        {
            return self.reset(state, Reason::INTERNAL_ERROR);
        }
        if state.unsent() == 0 {
            state.stalled_since = None;
        } else if state.unsent() < before.0 || !before.1 {
            state.stalled_since = Some(time::now());
            if !before.1 {
                self.ring();
            }
        }
        if state.unsent() < before.0 && state.unsent() < MOST_GATHERED {
            state.writer.take().into_iter().for_each(Waker::wake);
        }
    }

    fn reset(&self, state: &mut State, reason: Reason) {
        match &mut state.sender {
            Sender::Head(respond) => respond.send_reset(reason),
            Sender::Body(body) => body.send_reset(reason),
            Sender::Finished | Sender::Failed => return,
        }
        state.sender = Sender::Failed;
        (state.queued, state.gathered, state.stalled_since) = Default::default();
        state.writer.take().into_iter().for_each(Waker::wake);
        self.gone.get().into_iter().for_each(CancelToken::cancel);
        self.ring();
    }

    fn ring(&self) {
        if !self.has_news.swap(true, SeqCst) {
            self.connection.wake();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn unsent(&self) -> usize {
        self.queued.len() + self.gathered.len()
    }

    fn check(&self) -> io::Result<()> {
        if let Sender::Failed = self.sender { Err(client_has_left()) } else { Ok(()) }
    }

    /// Gives `None` if the stream takes no more.
    fn send(&mut self, waker: impl Fn() -> Waker) -> Option<()> {
        let Sender::Body(body) = &mut self.sender else { return Some(()) };
        while !self.queued.is_empty() || !self.gathered.is_empty() {
            if self.queued.is_empty() {
                self.queued = self.gathered.split().freeze();
            }
            body.reserve_capacity(self.queued.len().min(SEND_BUFFER));
            let room = match body.capacity() {
                0 => match body.poll_capacity(&mut Context::from_waker(&waker())) {
                    Poll::Ready(room) => room?.ok()?,
                    Poll::Pending => return Some(()),
                },
                room => room,
            };
            let part = if room < self.queued.len() {
                self.queued.split_to(room)
            } else {
                std::mem::take(&mut self.queued)
            };
            let is_last = self.queued.is_empty()
                && self.gathered.is_empty()
                && matches!(self.end, Some(None));
            body.send_data(part, is_last).ok()?;
            if is_last {
                self.sender = Sender::Finished;
                return Some(());
            }
        }
        match &mut self.end {
            None => return Some(()),
            Some(trailers) => match trailers.take() {
                None => body.send_data(Bytes::new(), true).ok()?,
                Some(trailers) => body.send_trailers(*trailers).ok()?,
            },
        }
        self.sender = Sender::Finished;
        Some(())
    }

    fn is_reset(&mut self, waker: &Waker) -> bool {
        let context = &mut Context::from_waker(waker);
        match &mut self.sender {
            Sender::Head(respond) => respond.poll_reset(context).is_ready(),
            Sender::Body(body) => body.poll_reset(context).is_ready(),
            Sender::Finished | Sender::Failed => false,
        }
    }
}

impl Wake for Stream {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

impl Presence for Stream {
    fn watch(self: Arc<Self>) {
        if self.clone().is_gone() {
            self.token().cancel();
        }
    }

    fn token(&self) -> &CancelToken {
        self.gone.get_or_init(CancelToken::new)
    }

    fn is_gone(self: Arc<Self>) -> bool {
        let mut state = self.lock();
        state.check().is_err() || state.is_reset(&self.clone().into())
    }
}

/// Throws away what has arrived of `body`. It is ready at the end.
fn discard(body: &mut RecvStream, waker: &Waker) -> Poll<()> {
    while let Some(Ok(data)) = std::task::ready!(body.poll_data(&mut Context::from_waker(waker))) {
        let _ = body.flow_control().release_capacity(data.len());
    }
    Poll::Ready(())
}

fn client_has_left() -> io::Error {
    io::Error::new(ErrorKind::BrokenPipe, "the client no longer takes this response")
}
