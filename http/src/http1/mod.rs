//! HTTP/1.0 and HTTP/1.1, as one blocking loop: read a head, call the handler, write the response.

mod departure;
mod input;
mod outbox;

mod decoder;
#[cfg(target_os = "linux")]
mod file;

mod head;

mod loan;

mod reply;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use withy_net::internal::IDLE_AFTER;
use withy_runtime::internal::spend_budget;
use withy_runtime::{CancelToken, Cancelled, is_cancelled, scope, time};

use self::departure::Departure;
use self::head::{Head, Refusal, Terms};
use self::input::Input;
use self::loan::Loan;
use self::outbox::Output;
use self::reply::{Ending, Reply};
use crate::body::Upgrade;
use crate::connection::{Connection, log_close};
use crate::handler::{self, Site, TaskName};
use crate::linger::Linger;
use crate::responder::refuse;
use crate::transport::Transport;
use crate::upgraded::Upgraded;

/// How every HTTP/2 connection begins.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// What is kept of a connection while it is idle.
pub(crate) struct Session {
    pub(crate) transport: Arc<Transport>,
    departure: Arc<Departure>,
    has_had_request: bool,
    /// There once it is idle: when it is to be closed, and how much of its output was then in transit.
    expiry: Option<(Instant, usize)>,
}

/// What becomes of a connection when the loop is over.
pub(crate) enum Next {
    Closed,
    /// It waits without a task, for input or for this time.
    Idle(Option<Instant>),
    /// It speaks HTTP/2, and this has been read of that.
    Http2(Bytes),
}

/// Why the loop is over.
enum Stop {
    /// No request has begun for this long.
    Quiet(Duration),
    /// The connection is to be closed, at once or after lingering.
    Close(Option<Linger>),
    Refused(Refusal),
    Upgrade(Upgrade),
    Http2,
    Failed(io::Error),
}

/// A connection while it has a task.
struct Loop<'scope, 'env> {
    session: &'scope mut Session,
    site: &'scope Site<'scope>,
    connection: Connection,
    input: Input,
    output: Output<'scope, 'env>,
    name: TaskName,
    /// The last response's map of headers, which becomes the next request's.
    spare_headers: HeaderMap,
    draining_since: Option<Instant>,
}

impl Loop<'_, '_> {
    fn run(&mut self) -> Stop {
        loop {
            if let Err(stop) = self.read_head().and_then(|head| self.answer(head)) {
                return stop;
            }
        }
    }

    /// Reads until the next request's head is whole.
    #[inline]
    fn read_head(&mut self) -> Result<Head, Stop> {
        let limits = self.site.limits;
        if !self.input.skip_blank_lines() {
            self.wait_for_request()?;
        }
        // The head's time runs from the first wait for more of it, so most requests read no clock.
        let (mut began, mut parsed) = (None, 0);
        loop {
            if !self.input.skip_blank_lines() {
                return Err(Stop::Quiet(Duration::ZERO));
            }
            let unread = self.input.unread();
            let may_be_http2 = !self.session.has_had_request;
            if may_be_http2 && unread.starts_with(PREFACE) {
                return Err(Stop::Http2);
            } else if !(may_be_http2 && PREFACE.starts_with(unread)) {
                let headers = &mut self.spare_headers;
                match head::parse(&mut self.input, parsed, limits.max_head_size, headers) {
                    Ok(Some(head)) => return Ok(head),
                    Ok(None) => parsed = self.input.unread().len(),
                    Err(refusal) => return Err(Stop::Refused(refusal)),
                }
            }
            self.output.flush()?;
            let now = time::now();
            let waited = now - *began.get_or_insert(now);
            match self.read_within(limits.head_timeout.saturating_sub(waited))? {
                Some(0) => return Err(Stop::Close(None)),
                Some(_) => {}
                None => return Err(Stop::Refused(Refusal::TOO_SLOW)),
            }
        }
    }

    /// Sends the responses that are held, and waits a moment for more input.
    #[inline]
    fn wait_for_request(&mut self) -> Result<(), Stop> {
        self.output.flush()?;
        let Self { session, connection, input, .. } = self;
        let moment = IDLE_AFTER.min(self.site.limits.idle_timeout);
        match connection.draining.run(|| session.transport.read_within(moment, input.room())) {
            Ok(Some(0)) => Err(Stop::Close(None)),
            Ok(Some(count)) => Ok(input.note_read(count)),
            Ok(None) => Err(Stop::Quiet(moment)),
            Err(error) if Cancelled::from_io(&error).is_none() || is_cancelled() => {
                Err(error.into())
            }
            // The server drains. A cancelled read may have left a request behind.
            Err(_) if self.session.transport.has_input() && self.read_within(moment)? > Some(0) => {
                Ok(())
            }
            Err(_) => {
                let is_in_transit = self.session.transport.socket.unacknowledged() > 0;
                Err(Stop::Close(is_in_transit.then_some(Linger::BRIEF)))
            }
        }
    }

    fn read_within(&mut self, time: Duration) -> io::Result<Option<usize>> {
        if time.is_zero() {
            return Ok(None);
        }
        let read = self.session.transport.read_within(time, self.input.room())?;
        Ok(read.inspect(|&count| self.input.note_read(count)))
    }

    /// Calls the handler, and writes its response. The connection goes on if this gives `Ok`.
    #[inline]
    fn answer(&mut self, Head { request, terms, body }: Head) -> Result<(), Stop> {
        let Self { session, site, connection, input, output, draining_since, .. } = self;
        (session.has_had_request, session.expiry) = (true, None);
        // Responses to pipelined requests go out together, but none waits for a later handler.
        if output.is_holding() {
            output.flush_soon()?;
            spend_budget().map_err(io::Error::from)?;
        }

        // A body that has yet to arrive takes the input with it, since any task may read it.
        let (body, loan) = Loan::lend(input, body, terms, output, site.limits)?;
        let request = request.map(|()| body);
        // A drain answers the requests that have arrived, and leaves half of its time for the last to get there.
        let mut must_close = || {
            connection.draining.is_cancelled() && {
                let now = time::now();
                let is_late = now - *draining_since.get_or_insert(now) >= site.drain_timeout / 2;
                let has_next = !input.unread().is_empty() || session.transport.has_input();
                is_late || loan.is_some() || !has_next
            }
        };
        let mut reply = Reply::new(output, terms, loan.as_ref(), &mut must_close);
        self.name.set(&request);
        handler::respond(site, request, connection, &mut reply, &self.name);
        let (ending, is_last) = reply.end(&mut self.spare_headers);

        match (ending, loan) {
            (Ending::Whole, None) if !is_last => Ok(()),
            (Ending::Upgrade(talk), loan) => {
                loan.map_or(Ok(true), |loan| loan.reclaim(input, output, site.limits))?;
                Err(Stop::Upgrade(talk))
            }
            (Ending::Whole, loan) => {
                let is_at_next_request =
                    loan.map_or(Ok(true), |loan| loan.reclaim(input, output, site.limits))?;
                if !is_at_next_request {
                    Err(Stop::Close(Some(Linger::FULL)))
                } else if is_last {
                    // A client that asked for the close sends no more, and a short response is soon there.
                    let is_done = terms.is_last && input.unread().is_empty() && output.is_short();
                    Err(Stop::Close((!is_done).then_some(Linger::BRIEF)))
                } else {
                    Ok(())
                }
            }
            (Ending::Broken, _) => Err(Stop::Close(Some(Linger::FULL))),
            (Ending::Aborted, _) => Err(io::Error::other("the response was broken off").into()),
        }
    }

    /// Does what `stop` asks for.
    #[inline(never)]
    fn conclude(&mut self, stop: Stop) -> io::Result<Next> {
        let linger = match stop {
            Stop::Failed(error) => return Err(error),
            Stop::Http2 => return Ok(Next::Http2(Bytes::copy_from_slice(self.input.unread()))),
            Stop::Quiet(time) => {
                self.output.flush()?;
                match self.session.idle_until(time, self.site.limits.idle_timeout) {
                    Some(until) => return Ok(Next::Idle(until)),
                    None => None,
                }
            }
            Stop::Upgrade(talk) => {
                self.output.flush()?;
                self.output.stop_flusher();
                self.session.transport.socket.set_timeouts(self.site.io_timeout)?;
                let input = std::mem::take(&mut self.input);
                let stream = Upgraded::new(input.unread(), self.session.transport.clone());
                drop(input);
                handler::run_upgrade(talk, stream, &self.connection);
                return Ok(Next::Closed);
            }
            Stop::Refused(Refusal { status, why }) => {
                log_close(self.connection.peer, &why);
                self.refuse(status, why);
                Some(Linger::FULL)
            }
            Stop::Close(linger) => linger,
        };
        self.output.flush()?;
        let transport = &self.session.transport;
        match linger {
            Some(linger) => linger.close(transport, self.site.limits.idle_timeout)?,
            None => transport.try_to_say_goodbye(),
        }
        Ok(Next::Closed)
    }

    fn refuse(&mut self, status: StatusCode, why: &str) {
        let must_close = &mut || true;
        let mut reply = Reply::new(&mut self.output, Terms::UNKNOWN, None, must_close);
        let is_head = self.input.unread().starts_with(b"HEAD ");
        refuse(&mut reply, if is_head { &Method::HEAD } else { &Method::GET }, status, why);
    }
}

impl Session {
    pub(crate) fn new(transport: Arc<Transport>, site: &Site<'_>) -> Self {
        let departure = Arc::new(Departure::new(&transport, site.runtime.clone()));
        Self { transport, departure, has_had_request: false, expiry: None }
    }

    /// Runs the loop, in the caller's task.
    pub(crate) fn serve(
        &mut self,
        site: &Site<'_>,
        peer: Option<SocketAddr>,
        draining: &CancelToken,
    ) -> io::Result<Next> {
        let (transport, departure) = (self.transport.clone(), self.departure.clone());
        let _watching = departure.allow_watching();
        let connection =
            Connection { peer, draining: draining.clone(), presence: departure.clone() };
        scope(|tasks| {
            let has_expired = self.expiry.is_some_and(|(at, _)| at <= time::now())
                && !transport.socket.has_input();
            let output = Output::new(transport, tasks);
            let (input, name, spare_headers, draining_since) = Default::default();
            let mut this = Loop {
                session: self,
                site,
                connection,
                input,
                output,
                name,
                spare_headers,
                draining_since,
            };
            let stop = if has_expired { Stop::Quiet(Duration::ZERO) } else { this.run() };
            this.conclude(stop)
        })
    }

    /// Until when the connection may be idle, now that it has been for `time`. `None` if its time is up.
    fn idle_until(&mut self, time: Duration, limit: Duration) -> Option<Option<Instant>> {
        let (now, in_transit) = (time::now(), self.transport.socket.unacknowledged());
        match self.expiry {
            Some((at, _)) if now < at => {}
            // A client that is still taking its last response is not idle.
            Some((_, before)) if in_transit == 0 || in_transit >= before => return None,
            _ => self.expiry = now.checked_add(limit - time).map(|at| (at, in_transit)),
        }
        Some(self.expiry.map(|(at, _)| at))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.departure.note_close();
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}
