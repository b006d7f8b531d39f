//! One connection's life: it finds out the protocol, has hyper speak it, and then closes or upgrades.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use withy_runtime::internal::let_polls_batch;
use withy_runtime::sync::Semaphore;
use withy_runtime::{block_on, scope, with_timeout};

use crate::activity::{Activity, Phase};
use crate::connection::Connection;
use crate::dispatch::{Dispatcher, Shared};
use crate::handler::{self, Handler, with_causes};
use crate::limits::{LINGER, Limits};
use crate::socket::Transport;
use crate::supervisor::{Stop, Supervisor};
use crate::upgraded::Upgraded;
use crate::wire::Wire;

/// About the most that hyper buffers of a response, and of an HTTP/1 request.
const BUFFER: usize = 128 << 10;

/// How much of its body an HTTP/2 request may send before the handler reads it.
const STREAM_WINDOW: u32 = 128 << 10;

/// hyper has no reply of its own for a head that is too slow.
const TIMEOUT_RESPONSE: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

/// Serves the connection until it has ended, and so have all its handlers.
pub(crate) fn serve(
    transport: Box<dyn Transport>,
    connection: &Connection,
    limits: &Limits,
    handler: &Handler<'_>,
) {
    let activity = Rc::new(Activity::default());
    let wire = Wire::new(transport, activity.clone());
    let supervisor = Supervisor::new(&activity, limits, &connection.draining);
    let mut session = Session { wire, supervisor, connection, limits };

    let is_http2 = match session.detect_http2() {
        Ok(is_http2) => is_http2,
        Err(end) => return session.close(end),
    };
    let handlers = Semaphore::new(if is_http2 { limits.max_streams as usize } else { 1 });
    let shared = Shared { handler, limits, connection, handlers };
    let upgrade = scope(|tasks| {
        let upgrade = Cell::new(None);
        let leftovers = is_http2.then(Arc::default);
        let dispatcher =
            Dispatcher { tasks, shared: &shared, activity: &activity, upgrade, leftovers };
        let (end, unread) = if is_http2 {
            session.speak_http2(&dispatcher)
        } else {
            session.speak_http1(&dispatcher)
        };
        // The socket closes in here, where it need not wait for a handler that is slow to be cancelled.
        match (end, dispatcher.upgrade.take()) {
            (Ok(Ok(())), Some(talk)) => {
                Some((talk, Upgraded::new(unread, session.wire.into_transport().into_blocking())))
            }
            (end, _) => {
                session.close(end);
                None
            }
        }
    });
    if let Some((talk, stream)) = upgrade {
        handler::run_upgrade(talk, stream, connection);
    }
}

/// How the protocol ended.
type End = Result<crate::Result<()>, Stop>;

struct Session<'a> {
    wire: Wire,
    supervisor: Supervisor<'a>,
    connection: &'a Connection,
    limits: &'a Limits,
}

// Each of these has large locals, which inlining would add to the stack of every connection.
impl Session<'_> {
    /// A client that has chosen HTTP/2 by ALPN sends the same preface as one with prior knowledge.
    #[inline(never)]
    fn detect_http2(&mut self) -> Result<bool, End> {
        let detected = self.supervisor.run(|context, wind_down| {
            if wind_down { Poll::Ready(None) } else { self.wire.poll_is_http2(context).map(Some) }
        });
        detected.map_err(Err)?.ok_or(Ok(Ok(())))?.map_err(|error| Ok(Err(error.into())))
    }

    /// Also gives the input that hyper has read and not used.
    #[inline(never)]
    fn speak_http1(&mut self, dispatcher: &Dispatcher<'_, '_>) -> (End, Bytes) {
        let mut hyper = http1::Builder::new()
            .header_read_timeout(None)
            .max_header_size(self.limits.max_head_size)
            .max_buf_size(self.limits.max_head_size.max(BUFFER))
            .serve_connection(&mut self.wire, service_fn(|request| dispatcher.call(request)));
        let end = self.supervisor.run(|context, wind_down| {
            // Unlike its HTTP/2, hyper's HTTP/1 holds no lock while it reads or writes.
            let_polls_batch();
            if wind_down {
                Pin::new(&mut hyper).graceful_shutdown();
            }
            Pin::new(&mut hyper).poll(context).map_err(Into::into)
        });
        (end, hyper.into_parts().read_buf)
    }

    #[inline(never)]
    fn speak_http2(&mut self, dispatcher: &Dispatcher<'_, '_>) -> (End, Bytes) {
        dispatcher.activity.set_multiplexed();
        let (new_streams, mut streams) = (NewStreams::default(), FuturesUnordered::new());
        // With less, bodies that are not being read could use up the window that the others need.
        let window = STREAM_WINDOW.saturating_mul(self.limits.max_streams).min(i32::MAX as u32);
        let mut hyper = http2::Builder::new(new_streams.clone())
            .max_concurrent_streams(self.limits.max_streams)
            .max_header_list_size(self.limits.max_head_size.try_into().unwrap_or(u32::MAX))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(window)
            .max_send_buf_size(BUFFER)
            .serve_connection(&mut self.wire, service_fn(|request| dispatcher.call(request)));
        let end = self.supervisor.run(|context, wind_down| {
            if wind_down {
                Pin::new(&mut hyper).graceful_shutdown();
            }
            let end = Pin::new(&mut hyper).poll(context).map_err(Into::into);
            streams.extend(new_streams.0.borrow_mut().drain(..));
            let leftovers = dispatcher.leftovers.iter().flat_map(|it| it.take(context));
            streams.extend(leftovers.map(|discard| Box::pin(discard) as Stream<'_>));
            while let Poll::Ready(Some(())) = streams.poll_next_unpin(context) {}
            end
        });
        (end, Bytes::new())
    }

    #[inline(never)]
    fn close(mut self, end: End) {
        let log = |why: &str| {
            log::debug!(
                "closed the connection from {}: {}",
                self.connection.client(),
                why.escape_debug()
            );
        };
        let mut last_words = &b""[..];
        match end {
            Ok(Ok(())) | Err(Stop::TimedOut(Phase::Idle)) => {}
            Ok(Err(error)) => log(&with_causes(&*error)),
            Err(Stop::TimedOut(Phase::Head)) => {
                log("a request's head took too long");
                last_words = TIMEOUT_RESPONSE;
            }
            Err(Stop::TimedOut(Phase::Deserted)) => return log("the client has left"),
            Err(Stop::TimedOut(_)) => return log("the client has stopped taking its response"),
            Err(Stop::Cancelled) => return,
        }
        // A close with input unread is a reset, which can cost the client the response.
        let may_have_input = !self.supervisor.ended_idle();
        let close = async {
            self.wire.close(last_words).await?;
            if may_have_input { self.wire.discard_input().await } else { Ok(()) }
        };
        let _ = with_timeout(LINGER, || block_on(close));
    }
}

/// hyper's executor. It hands over a future for each HTTP/2 stream, which only passes a response on, and
/// so is polled in the connection's task.
#[derive(Clone, Default)]
struct NewStreams<'a>(Rc<RefCell<Vec<Stream<'a>>>>);

type Stream<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

impl<'a, F: Future<Output = ()> + 'a> hyper::rt::Executor<F> for NewStreams<'a> {
    fn execute(&self, stream: F) {
        self.0.borrow_mut().push(Box::pin(stream));
    }
}
