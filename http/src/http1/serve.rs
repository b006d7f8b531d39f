//! The loop: read a head, call the handler, write the response, and again.
//!
//! A response is written to the connection's `Output`, which holds it until the loop has to wait for input.
//! So the responses to pipelined requests go out together.

use std::io;
use std::time::{Duration, Instant};

use http::HeaderMap;
use withy_net::internal::IDLE_AFTER;
use withy_runtime::internal::spend_budget;
use withy_runtime::{Cancelled, is_cancelled, time};

use super::head::{self, Head, Refusal};
use super::input::Input;
use super::loan::Loan;
use super::outbox::Output;
use super::reply::{Ending, Reply};
use crate::body::Upgrade;
use crate::connection::Connection;
use crate::handler::{self, Site, TaskName};
use crate::linger::Linger;
use crate::transport::Transport;

/// How every HTTP/2 connection begins.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A connection while it has a task.
pub(super) struct Loop<'scope, 'env> {
    pub(super) site: &'scope Site<'scope>,
    pub(super) transport: &'scope Transport,
    pub(super) connection: Connection,
    pub(super) input: Input,
    pub(super) output: Output<'scope, 'env>,
    /// How many requests the connection has had, in this task and in earlier ones.
    pub(super) requests: u64,
    pub(super) name: TaskName,
    /// The last response's map of headers, which becomes the next request's.
    pub(super) spare_headers: HeaderMap,
    pub(super) draining_since: Option<Instant>,
}

/// Why the loop is over.
pub(super) enum Stop {
    /// No request has begun for this long.
    Quiet(Duration),
    /// The connection is to be closed, at once or after lingering.
    Close(Option<Linger>),
    Refused(Refusal),
    Upgrade(Upgrade),
    Http2,
    Failed(io::Error),
}

impl Loop<'_, '_> {
    pub(super) fn run(&mut self) -> Stop {
        loop {
            if let Err(stop) = self.read_head().and_then(|head| self.answer(head)) {
                return stop;
            }
        }
    }

    /// Reads until the next request's head is whole.
    #[inline]
    fn read_head(&mut self) -> Result<Head, Stop> {
        if !self.input.skip_blank_lines() {
            self.wait_for_request()?;
        }
        // `parsed` is how much of the input is known to hold no whole head.
        let (limits, mut began, mut parsed) = (self.site.limits, None, 0);
        while self.input.skip_blank_lines() {
            let (unread, is_first) = (self.input.unread(), self.requests == 0);
            if is_first && unread.starts_with(PREFACE) {
                return Err(Stop::Http2);
            } else if !(is_first && PREFACE.starts_with(unread)) {
                let headers = &mut self.spare_headers;
                match head::parse(&mut self.input, parsed, limits.max_head_size, headers) {
                    Ok(Some(head)) => return Ok(head),
                    Ok(None) => parsed = self.input.unread().len(),
                    Err(refusal) => return Err(Stop::Refused(refusal)),
                }
            }
            // A head's time runs from the first wait for more of it, so one that comes whole needs no clock.
            self.output.flush()?;
            let now = time::now();
            let time_left = limits.head_timeout.saturating_sub(now - *began.get_or_insert(now));
            match self.input.read_within(time_left, self.transport)? {
                Some(0) => return Err(Stop::Close(None)),
                Some(_) => {}
                None => return Err(Stop::Refused(Refusal::TOO_SLOW)),
            }
        }
        // Only line ends have come, and those do not keep a connection busy.
        Err(Stop::Quiet(Duration::ZERO))
    }

    /// Sends the responses that are held, and waits a moment for more input.
    #[inline]
    fn wait_for_request(&mut self) -> Result<(), Stop> {
        self.output.flush()?;
        let Self { transport, connection, input, .. } = self;
        let moment = IDLE_AFTER.min(self.site.limits.idle_timeout);
        let read = match connection.draining.run(|| input.read_within(moment, transport)) {
            Err(error) if Cancelled::from_io(&error).is_some() && !is_cancelled() => {
                // The server drains. A request that has arrived is still answered.
                if !transport.has_input() {
                    let is_in_transit = transport.socket.unacknowledged() > 0;
                    return Err(Stop::Close(is_in_transit.then_some(Linger::BRIEF)));
                }
                input.read_within(moment, transport)
            }
            read => read,
        };
        match read? {
            Some(0) => Err(Stop::Close(None)),
            Some(_) => Ok(()),
            None => Err(Stop::Quiet(moment)),
        }
    }

    /// Calls the handler, and writes its response. The connection goes on if this gives `Ok`.
    #[inline]
    fn answer(&mut self, Head { mut request, terms, body }: Head) -> Result<(), Stop> {
        let Self { site, transport, connection, input, output, draining_since, .. } = self;
        self.requests += 1;

        // Responses to pipelined requests go out together, but none waits for a later handler.
        if output.is_holding() {
            output.flush_soon()?;
            spend_budget().map_err(io::Error::from)?;
        }

        // A body that has yet to arrive takes the input with it, since any task may read it.
        let (body, loan) = Loan::lend(input, body, terms, output, site.limits)?;
        *request.body_mut() = body;
        self.name.set(&request);

        let mut must_close = || {
            connection.draining.is_cancelled()
                && (loan.is_some() || !drain_takes_another(input, transport, draining_since, site))
        };
        let mut reply = Reply::new(output, terms, loan.as_ref(), &mut must_close);
        handler::respond(site, request, connection, &mut reply, &self.name);
        let ending = reply.end(&mut self.spare_headers);

        let is_body_over = match (loan, &ending) {
            (None, _) => true,
            (Some(loan), Ending::Broken | Ending::Aborted) => {
                loan.recall();
                false
            }
            (Some(loan), _) => loan.reclaim(input, output, site.limits)?,
        };
        match ending {
            Ending::Whole if is_body_over => Ok(()),
            Ending::Last if is_body_over => {
                // A client that asked for the close sends no more, and a short response is soon there.
                let is_done = terms.is_last && input.unread().is_empty() && output.is_short();
                Err(Stop::Close((!is_done).then_some(Linger::BRIEF)))
            }
            Ending::Upgrade(talk) if is_body_over => Err(Stop::Upgrade(talk)),
            Ending::Aborted => {
                // A body that another task has kept would keep the socket open.
                let _ = transport.socket.close();
                Err(io::Error::other("the response was broken off").into())
            }
            _ => Err(Stop::Close(Some(Linger::FULL))),
        }
    }
}

/// A drain answers the requests that have arrived, and keeps half of its time for the last to get there.
#[cold]
fn drain_takes_another(
    input: &Input,
    transport: &Transport,
    draining_since: &mut Option<Instant>,
    site: &Site<'_>,
) -> bool {
    let now = time::now();
    let has_time = now - *draining_since.get_or_insert(now) < site.drain_timeout / 2;
    has_time && (!input.unread().is_empty() || transport.has_input())
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}
