//! HTTP/2, on the crate `h2`. The connection's task polls that, and starts a task for each request.

mod stream;
mod wire;

mod exchange;
mod progress;

mod deadlines;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::HOST;
use http::{Request, StatusCode};
use withy_net::internal::Idle;
use withy_runtime::future::Sleep;
use withy_runtime::internal::log;
use withy_runtime::task::{self, Builder, Task};
use withy_runtime::{CancelToken, Scope, block_on, scope, time, with_timeout, yield_now};

use self::exchange::Reply;
use self::progress::Progress;
use self::stream::{SEND_BUFFER, Status, Stream};
use self::wire::Wire;
use crate::connection::{Connection, client, log_close};
use crate::handler::{self, Site, TaskName};
use crate::limits::Limits;
use crate::linger::Linger;
use crate::responder::refuse;
use crate::transport::Transport;

/// How much of its body one request may send before the handler reads it: 20 MB/s over a round trip of 50 ms.
const STREAM_WINDOW: u32 = 1 << 20;
/// The same for all of a connection's requests together.
const CONNECTION_WINDOW: u32 = 16 << 20;

/// While this much of a connection's responses waits for the client, no further handler starts.
const BUDGET: usize = 4 << 20;
/// So many responses may wait whatever their size, as on the connections that a browser opens for HTTP/1.
const ALWAYS_ALLOWED: usize = 6;
/// After starting so many handlers, the connection lets them run, to see what they add to the budget.
const STARTS_IN_A_ROW: usize = 8;

/// A client that is still reading sends window updates. It is taken to be done after this long without any.
const QUIET: Duration = Duration::from_millis(500);

/// What is kept of a connection while it is idle.
pub(crate) struct Session {
    pub(crate) transport: Arc<Transport>,
    h2: h2::server::Connection<Wire, Bytes>,
    progress: Progress,
    /// When it last had a request in flight.
    busy_at: Instant,
}

/// Why the connection's task stops polling.
enum Stop {
    /// It waits without a task, for input or for this time.
    Idle(Option<Instant>),
    Closed,
    Stalled,
}

struct Waiting {
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
    since: Instant,
}

struct Open {
    stream: Arc<Stream>,
    status: Status,
    handler: Option<Task>,
}

/// A connection while it has a task.
struct Driver<'scope, 'env> {
    session: Box<Session>,
    site: &'scope Site<'scope>,
    peer: Option<SocketAddr>,
    draining: &'scope CancelToken,
    tasks: &'scope Scope<'scope, 'env>,
    /// The requests whose handlers have yet to start.
    waiting: VecDeque<Waiting>,
    /// The streams whose handlers have started, until they are over. `h2` counts a stream only until the
    /// client resets it, so it is this that bounds the handlers.
    open: Vec<Open>,
    /// How the streams wake this task.
    waker: Arc<AtomicWaker>,
    began_at: Instant,
    /// When GOAWAY was sent.
    goodbye_at: Option<Instant>,
    /// Set for the next deadline or before it. A deadline that moves away leaves it, so a request costs no timer.
    alarm: Option<(Instant, Sleep)>,
}

impl Session {
    /// `early` has been read already, and begins with the preface.
    #[inline(never)]
    pub(crate) fn new(
        transport: Arc<Transport>,
        early: Bytes,
        limits: &Limits,
    ) -> io::Result<Box<Self>> {
        let progress = Progress::new(transport.clone());
        let handshake = h2::server::Builder::new()
            .max_concurrent_streams(limits.max_streams)
            // A browser that leaves a page resets all of its requests at once.
            .max_pending_accept_reset_streams((limits.max_streams as usize).max(20))
            .max_header_list_size(limits.max_head_size.try_into().unwrap_or(u32::MAX))
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buffer_size(SEND_BUFFER)
            .handshake(Wire::new(transport.clone(), progress.meter.clone(), early));
        let h2 =
            with_timeout(limits.head_timeout, || block_on(handshake))?.map_err(io::Error::other)?;
        Ok(Box::new(Self { transport, h2, progress, busy_at: time::now() }))
    }

    /// Serves the connection until it is idle, or until it has ended and so have all its handlers.
    #[inline(never)]
    pub(crate) fn serve(
        self: Box<Self>,
        site: &Site<'_>,
        peer: Option<SocketAddr>,
        draining: &CancelToken,
    ) -> io::Result<Option<Idle<Box<Self>>>> {
        // The socket closes inside the scope, where it need not wait for a slow handler.
        scope(|tasks| {
            let (waiting, open, waker, goodbye_at, alarm) = Default::default();
            let (session, began_at) = (self, time::now());
            let mut driver = Driver {
                session,
                site,
                peer,
                draining,
                tasks,
                waiting,
                open,
                waker,
                began_at,
                goodbye_at,
                alarm,
            };
            let stop = draining.run(|| driver.run()).or_else(|_| {
                driver.say_goodbye();
                driver.run()
            });
            driver.give_up_streams();
            match stop? {
                Stop::Idle(until) => Ok(Some(Idle { session: driver.session, until })),
                Stop::Stalled => {
                    Err(io::Error::other("the client has stopped taking its responses"))
                }
                Stop::Closed => {
                    let (transport, patience) =
                        (&driver.session.transport, site.limits.idle_timeout);
                    Linger { quiet: QUIET, most: patience }
                        .close(transport, patience)
                        .map(|()| None)
                }
            }
        })
    }
}

impl Driver<'_, '_> {
    fn run(&mut self) -> Result<Stop, withy_runtime::Cancelled> {
        // An alarm wakes only the `block_on` that has polled it.
        self.alarm = None;
        block_on(poll_fn(|context| self.poll(context)))
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Stop> {
        self.waker.register(context.waker());
        let mut now = time::now();
        loop {
            if self.is_busy() {
                self.session.busy_at = now;
            }
            self.tend_streams(now, false);
            if self.poll_requests(context, now).is_ready() {
                return Poll::Ready(Stop::Closed);
            }
            self.start_handlers(now);
            self.session.progress.note_writes(now);

            let Some(deadline) = self.next_deadline() else { return Poll::Pending };
            if now < deadline {
                std::task::ready!(self.poll_alarm(context, now, deadline));
                now = time::now();
            } else if let Some(stop) = self.meet_deadline(now) {
                return Poll::Ready(stop);
            }
        }
    }

    fn is_busy(&self) -> bool {
        !self.open.is_empty()
            || !self.waiting.is_empty()
            || self.session.progress.meter.is_blocked()
    }

    /// Tends the streams that have news, or `all` of them, and forgets those that are over.
    fn tend_streams(&mut self, now: Instant, all: bool) {
        self.open.retain_mut(|Open { stream, status, .. }| {
            if stream.take_news() || all {
                let before = std::mem::replace(status, stream.tend(now)).stall.map(|it| it.0);
                // Streams take turns at the connection's window, so one's progress is no reason to give up another.
                if before.is_some() && before != status.stall.map(|it| it.0) && !status.has_failed {
                    self.session.progress.note_taken(now);
                }
            }
            !status.is_over
        });
    }

    /// Lets `h2` read and write, and takes its new requests. It is ready when the connection has ended.
    fn poll_requests(&mut self, context: &mut Context<'_>, now: Instant) -> Poll<()> {
        loop {
            match std::task::ready!(self.session.h2.poll_accept(context)) {
                Some(Ok((request, respond))) => {
                    self.waiting.push_back(Waiting { request, respond, since: now })
                }
                Some(Err(error)) => {
                    log_close(self.peer, &error);
                    return Poll::Ready(());
                }
                None => return Poll::Ready(()),
            }
            if self.waiting.len() > 2 * self.site.limits.max_streams as usize {
                self.waiting.retain_mut(|it| !is_reset(&mut it.respond));
            }
        }
    }

    fn start_handlers(&mut self, now: Instant) {
        while !self.waiting.is_empty() && self.is_within_budget() {
            let room = (self.site.limits.max_streams as usize).saturating_sub(self.open.len());
            if room == 0 {
                return;
            }
            for _ in 0..room.min(STARTS_IN_A_ROW) {
                let Some(Waiting { request, respond, .. }) = self.waiting.pop_front() else {
                    return;
                };
                self.start_handler(request, respond);
            }
            if !self.waiting.is_empty() {
                yield_now();
                self.session.busy_at = now;
                self.tend_streams(now, false);
            }
        }
    }

    fn is_within_budget(&self) -> bool {
        let held = || self.open.iter().filter_map(|it| Some(it.status.stall?.1 + SEND_BUFFER));
        held().count() <= ALWAYS_ALLOWED || held().sum::<usize>() < BUDGET
    }

    fn start_handler(&mut self, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
        // A stream that is reset looks as if it had no body, so that is asked first.
        let has_body = !request.body().is_end_stream();
        if is_reset(&mut respond) {
            return;
        }
        let stream = Stream::new(respond, has_body, self.waker.clone());
        self.open.push(Open { stream: stream.clone(), status: Status::default(), handler: None });
        let (site, method) = (self.site, request.method().clone());
        let request = exchange::request(request, has_body, &stream, site.limits);
        if !has_one_host(&request) {
            let why = "the request names no host, or more than one";
            return refuse(&mut Reply(stream), &method, StatusCode::BAD_REQUEST, why);
        }
        let name = TaskName::of(&request);
        let builder = Builder::new().name(name.as_str().to_owned());
        let (peer, draining, theirs) = (self.peer, self.draining.clone(), stream.clone());
        let spawned = builder.spawn_scoped(self.tasks, move || {
            let connection = Connection { peer, draining, presence: theirs.clone() };
            handler::respond(site, request, &connection, &mut Reply(theirs), &name);
        });
        match (spawned, self.open.last_mut()) {
            (Ok(spawned), open) => {
                open.into_iter().for_each(|it| it.handler = Some(spawned.task().clone()))
            }
            (Err(error), _) => {
                log::warn!("refused a request from {}: {error}", client(peer));
                let why = "the server is overloaded";
                refuse(&mut Reply(stream), &method, StatusCode::SERVICE_UNAVAILABLE, why);
            }
        }
    }

    fn give_up_streams(&self) {
        self.open.iter().for_each(|it| it.stream.give_up());
        // All that is left for this task is to wait for those handlers, and a drain's log should say so.
        let names: Vec<_> =
            self.open.iter().filter_map(|it| it.handler.as_ref()?.name()).take(3).collect();
        if !names.is_empty() {
            task::rename(names.join(", "));
        }
    }

    fn say_goodbye(&mut self) {
        if self.goodbye_at.is_none() {
            self.goodbye_at = Some(time::now());
            self.session.h2.graceful_shutdown();
        }
    }
}

/// RFC 9113, section 8.3.1.
fn has_one_host<B>(request: &Request<B>) -> bool {
    let authority = request.uri().authority().map(|it| it.as_str().as_bytes());
    let mut hosts =
        authority.into_iter().chain(request.headers().get_all(HOST).iter().map(|it| it.as_bytes()));
    hosts.next().is_some_and(|first| hosts.all(|other| other.eq_ignore_ascii_case(first)))
}

fn is_reset(respond: &mut SendResponse<Bytes>) -> bool {
    respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready()
}
