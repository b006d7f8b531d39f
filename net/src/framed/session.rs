//! One connection of [`serve`](super::serve): requests and replies, and then an end that loses no reply.

use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use withy_runtime::{CancelToken, Cancelled, time, with_timeout};

use super::{Format, Framed};
use crate::server::{IDLE_AFTER, Idle, Listener, Peer, Protocol, Seal};
use crate::stream::Stream;
use crate::sys;
use crate::trace::step;

/// How long a client must have sent nothing before its connection is closed.
const QUIET: Duration = Duration::from_millis(100);
/// How long a client whose request was refused gets to take its earlier replies.
const AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Answers frames with `logic`, on the connections of a listener `L`.
pub(super) struct Frames<L, F> {
    pub(super) format: Format,
    pub(super) logic: F,
    pub(super) io_timeout: Option<Duration>,
    /// Once the server drains, a connection takes the requests that have arrived for this long at most.
    pub(super) catch_up: Duration,
    pub(super) listener: PhantomData<fn(L)>,
}

pub(super) struct Session {
    stream: Stream,
    /// There while it is idle: when the I/O timeout runs out, and how much of the replies was in transit.
    expiry: Option<(Instant, usize)>,
}

/// Why a connection has no more to answer.
enum Pause {
    End,
    Quiet,
}

impl<L, F> Protocol<L::Stream> for Frames<L, F>
where
    L: Listener,
    F: Fn(Vec<u8>) -> io::Result<Vec<u8>> + Sync,
{
    type Session = Session;

    fn open(&self, stream: L::Stream, _: &Peer) -> Session {
        Session { stream: L::into_stream(Seal::NEW, stream), expiry: None }
    }

    fn serve(&self, session: Session, draining: &CancelToken) -> io::Result<Option<Idle<Session>>> {
        let Session { stream, expiry } = session;
        if let Some((_, in_transit)) = expiry.filter(|(at, _)| *at <= time::now())
            && !stream.has_input()
            && stream.unacknowledged() >= in_transit
        {
            return Err(sys::timed_out());
        }
        let quiet = self.io_timeout.map_or(IDLE_AFTER, |time| time.min(IDLE_AFTER));
        let result = self.answer_all(&stream, quiet, draining);
        // The connection is over either way, so a failure to hang up changes nothing.
        let hang_up = || drop(stream.set_timeouts(self.io_timeout).and(stream.hang_up(QUIET)));
        match &result {
            Ok(Pause::Quiet) => {
                let until = self.io_timeout.and_then(|time| time::now().checked_add(time - quiet));
                let expiry = until.map(|until| (until, stream.unacknowledged()));
                return Ok(Some(Idle { session: Session { stream, expiry }, until }));
            }
            Ok(Pause::End) if draining.is_cancelled() => hang_up(),
            // A client that ran into the I/O timeout has had its time.
            Err(error) if !sys::is_timeout(error) => with_timeout(AFTER_REFUSAL, hang_up),
            _ => {}
        }
        result.map(|_| None)
    }

    fn poll_input(session: &Session, context: &mut Context<'_>) -> Poll<()> {
        session.stream.poll_input(context)
    }
}

impl<L, F: Fn(Vec<u8>) -> io::Result<Vec<u8>>> Frames<L, F> {
    fn answer_all(
        &self,
        stream: &Stream,
        quiet: Duration,
        draining: &CancelToken,
    ) -> io::Result<Pause> {
        stream.set_patience(self.io_timeout)?;
        let mut framed = Framed::new(Timed { stream, read_timeout: None }, self.format);
        let mut draining_since: Option<Instant> = None;
        loop {
            if draining.is_cancelled() {
                let now = time::now();
                let is_late = now - *draining_since.get_or_insert(now) >= self.catch_up;
                if !framed.has_begun_frame() && (is_late || !stream.has_input()) {
                    return Ok(Pause::End);
                }
            }
            framed.get_mut().read_timeout = Some(quiet);
            match draining.run(|| framed.wait_for_frame()) {
                Ok(true) => {}
                Ok(false) => return Ok(Pause::End),
                Err(error) if sys::is_timeout(&error) => return Ok(Pause::Quiet),
                // A cancelled read may leave input behind, so the check above decides.
                Err(error) if draining.is_cancelled() && Cancelled::from_io(&error).is_some() => {
                    continue;
                }
                Err(error) => return Err(error),
            }
            framed.get_mut().read_timeout = self.io_timeout;
            let reply = (self.logic)(framed.finish_frame()?)?;
            framed.write_frame(&reply)?;
            step!("reply of {} bytes", reply.len());
        }
    }
}

/// A stream whose reads have a timeout, and whose writes go on for as long as the peer takes bytes.
struct Timed<'a> {
    stream: &'a Stream,
    read_timeout: Option<Duration>,
}

impl Read for Timed<'_> {
    #[inline]
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.stream.read_within(self.read_timeout, buf)?.ok_or_else(sys::timed_out)
    }
}

impl Write for Timed<'_> {
    #[inline]
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.stream.send(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
