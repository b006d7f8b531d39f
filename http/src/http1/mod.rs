//! HTTP/1.0 and HTTP/1.1. `serve` has the loop. This file starts it, and does what follows it: a close, an
//! upgrade, or a time without a task.

mod departure;
mod input;
mod outbox;

mod decoder;
#[cfg(target_os = "linux")]
mod file;

mod head;

mod loan;

mod reply;

mod serve;

use std::io;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method};
use withy_runtime::{CancelToken, scope, time};

use self::departure::Departure;
use self::head::{Refusal, Terms};
use self::input::Input;
use self::outbox::Output;
use self::reply::Reply;
use self::serve::{Loop, Stop};
use crate::connection::{Connection, log_close};
use crate::handler::{self, Site, TaskName};
use crate::linger::Linger;
use crate::responder::refuse;
use crate::transport::Transport;
use crate::upgraded::Upgraded;

/// What is kept of a connection while it is idle.
pub(crate) struct Session {
    pub(crate) transport: Arc<Transport>,
    departure: Arc<Departure>,
    requests: u64,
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

impl Session {
    pub(crate) fn new(transport: Arc<Transport>, site: &Site<'_>) -> Self {
        let departure = Arc::new(Departure::new(&transport, site.runtime.clone()));
        Self { transport, departure, requests: 0, expiry: None }
    }

    /// Runs the loop, in the caller's task.
    pub(crate) fn serve(
        &mut self,
        site: &Site<'_>,
        peer: Option<SocketAddr>,
        draining: &CancelToken,
    ) -> io::Result<Next> {
        let (transport, departure) = (self.transport.clone(), self.departure.clone());
        let has_expired =
            self.expiry.is_some_and(|(at, _)| at <= time::now()) && !transport.has_input();
        let _watching = departure.allow_watching();
        scope(|tasks| {
            let mut served = Loop {
                site,
                transport: &transport,
                connection: Connection {
                    peer,
                    draining: draining.clone(),
                    presence: departure.clone(),
                },
                input: Input::default(),
                output: Output::new(transport.clone(), tasks),
                requests: self.requests,
                name: TaskName::default(),
                spare_headers: HeaderMap::new(),
                draining_since: None,
            };
            let stop = if has_expired { Stop::Quiet(Duration::ZERO) } else { served.run() };
            if mem::replace(&mut self.requests, served.requests) != served.requests {
                self.expiry = None;
            }
            self.conclude(&mut served, stop)
        })
    }

    #[inline(never)]
    fn conclude(&mut self, served: &mut Loop<'_, '_>, stop: Stop) -> io::Result<Next> {
        let Loop { site, connection, input, output, .. } = served;
        let linger = match stop {
            Stop::Failed(error) => return Err(error),
            Stop::Http2 => return Ok(Next::Http2(Bytes::copy_from_slice(input.unread()))),
            Stop::Quiet(time) => {
                output.flush()?;
                if self.may_stay_idle(time, site.limits.idle_timeout) {
                    return Ok(Next::Idle(self.expiry.map(|(at, _)| at)));
                }
                None
            }
            Stop::Upgrade(talk) => {
                output.flush()?;
                output.stop_flusher();
                self.transport.socket.set_timeouts(site.io_timeout)?;
                let stream = Upgraded::new(mem::take(input).unread(), self.transport.clone());
                handler::run_upgrade(talk, stream, connection);
                return Ok(Next::Closed);
            }
            Stop::Refused(Refusal { status, why }) => {
                log_close(connection.peer, &why);
                let method =
                    if input.unread().starts_with(b"HEAD ") { Method::HEAD } else { Method::GET };
                refuse(
                    &mut Reply::new(output, Terms::UNKNOWN, None, &mut || true),
                    &method,
                    status,
                    why,
                );
                Some(Linger::FULL)
            }
            Stop::Close(linger) => linger,
        };
        output.flush()?;
        match linger {
            Some(linger) => linger.close(&self.transport, site.limits.idle_timeout)?,
            None => self.transport.try_to_say_goodbye(),
        }
        Ok(Next::Closed)
    }

    /// Sets the expiry of a connection that has been quiet for `time`, and says whether that is yet to come.
    fn may_stay_idle(&mut self, time: Duration, limit: Duration) -> bool {
        let (now, in_transit) = (time::now(), self.transport.socket.unacknowledged());
        match self.expiry {
            Some((at, _)) if now < at => {}
            Some((_, before)) if in_transit >= before => return false,
            // The connection has just become idle, or its client has taken more of the last response.
            _ => self.expiry = now.checked_add(limit - time).map(|at| (at, in_transit)),
        }
        true
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.departure.note_close();
    }
}
