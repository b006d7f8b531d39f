//! A server's life: it accepts until it is cancelled, drains, and then cancels what is left.

mod metrics;
mod outcome;
mod protocol;
mod roster;

mod listener;
mod lobby;
mod shortage;

mod clients;

mod acceptor;

use std::io::{self, ErrorKind};
use std::panic::{self, Location};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use withy_runtime::internal::{log, spawn_scoped_on, worker_index};
use withy_runtime::{CancelToken, Cancelled, Handle, scope, shield, with_timeout};

use acceptor::{Acceptor, Role, accepting_task};
use clients::Clients;
pub use listener::Listener;
pub(crate) use listener::Seal;
pub use metrics::ServerMetrics;
use protocol::Handler;
pub use protocol::{IDLE_AFTER, Idle, Peer, Protocol};
use roster::Roster;
use shortage::Shortage;

/// Runs a handler for each connection, in a task of its own, on all of the runtime's workers.
///
/// Every worker accepts, so one that is stuck holds up only its own connections.
///
/// When descriptors or stacks run out, the server logs that once and waits for some to come free.
/// Clients stay in the listener's backlog meanwhile.
///
/// # Examples
///
/// A server that echoes lines. On shutdown it finishes each line that a client has begun.
///
/// ```
/// use std::io::{self, BufRead, BufReader, Write};
/// use withy::CancelToken;
/// use withy::net::{Server, TcpListener, TcpStream};
///
/// fn echo(stream: TcpStream, draining: &CancelToken) -> io::Result<()> {
///     let mut reader = BufReader::new(&stream);
///     while !draining.run(|| reader.fill_buf())?.is_empty() {
///         let mut line = String::new();
///         reader.read_line(&mut line)?;
///         (&stream).write_all(line.as_bytes())?;
///     }
///     Ok(())
/// }
///
/// withy::run(|| {
///     let listener = TcpListener::bind("127.0.0.1:0")?;
///     let mut client = TcpStream::connect(listener.local_addr()?)?;
///     let server = withy::spawn(|| Server::new(listener).max_connections(1000).serve(echo));
///
///     client.write_all(b"hello\n")?;
///     assert_eq!(BufReader::new(&client).lines().next().unwrap()?, "hello");
///
///     server.cancel();
///     server.join().unwrap()
/// })?;
/// # io::Result::Ok(())
/// ```
#[derive(Debug)]
#[must_use = "a server accepts nobody until `serve` is called"]
pub struct Server<L> {
    pub(crate) listener: L,
    max_connections: usize,
    pub(crate) io_timeout: Option<Duration>,
    pub(crate) drain_timeout: Duration,
    metrics: ServerMetrics,
}

impl<L: Listener> Server<L> {
    /// A server with no connection limit, no I/O timeout, and 5 seconds to drain.
    pub fn new(listener: L) -> Self {
        let (drain_timeout, metrics) = (Duration::from_secs(5), ServerMetrics::new());
        Self { listener, max_connections: usize::MAX, io_timeout: None, drain_timeout, metrics }
    }

    /// Stops accepting while `count` handlers run. Further clients wait in the listener's backlog.
    pub fn max_connections(self, count: usize) -> Self {
        Self { max_connections: count, ..self }
    }

    /// Sets each connection's read and write timeout.
    ///
    /// It bounds one call, so it ends idle connections, but not a client that trickles bytes. To
    /// bound a whole request, wrap it in [`with_timeout`].
    pub fn io_timeout(self, time: Option<Duration>) -> Self {
        Self { io_timeout: time, ..self }
    }

    /// Sets how long handlers may go on after the server is cancelled.
    pub fn drain_timeout(self, time: Duration) -> Self {
        Self { drain_timeout: time, ..self }
    }

    /// Its counts of open, accepted and failed connections, which go on counting while it serves.
    pub fn metrics(&self) -> ServerMetrics {
        self.metrics.clone()
    }

    /// Serves until the caller is cancelled.
    ///
    /// A handler's error or panic is logged at `warn` or `error`, and ends that connection only.
    /// Being cancelled is no error, though running into a timeout is one. Stall warnings and dumps
    /// name a handler's task after its peer, and say that it was spawned where this is called.
    ///
    /// # Cancelling
    ///
    /// Handlers are shielded from the caller's regions. Once one of those is cancelled, the server
    ///
    /// 1. closes the listener;
    /// 2. cancels the token that each handler got. A handler waits for the first byte of a request
    ///    inside `token.run(..)`, so idle connections end here. One whose client may send requests
    ///    without waiting for replies ends with [`hang_up`](crate::TcpStream::hang_up);
    /// 3. gives the handlers [`drain_timeout`](Self::drain_timeout) to return;
    /// 4. cancels those that are left, waits for them, and returns `Ok`. The log names any that take
    ///    more than a second.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if the connection limit or the I/O timeout is zero. If the
    /// listener breaks for good, the server drains as above, and then returns that error.
    ///
    /// # Panics
    ///
    /// Panics outside a runtime.
    #[track_caller]
    pub fn serve<H>(self, handler: H) -> io::Result<()>
    where
        H: Fn(L::Stream, &CancelToken) -> io::Result<()> + Sync,
    {
        self.run(&Handler(handler))
    }

    #[track_caller]
    pub(crate) fn run(self, protocol: &impl Protocol<L::Stream>) -> io::Result<()> {
        self.check()?;
        self.listener.prepare(Seal::NEW)?;
        let (origin, stop) = (Location::caller(), CancelToken::new());
        // A failed spawn drops its closure, which must not take the listener with it.
        let server = Mutex::new(Some(self));
        let accept = || {
            let server = server.lock().unwrap().take().expect("only one spawn succeeds");
            shield(|| server.accept_and_drain(&stop, protocol, origin))
        };
        // The caller only waits to be cancelled: in a generator, no other task would hear of that. The
        // task that accepts shares its worker, so a computation on another cannot put off the shutdown.
        scope(|scope| {
            let no_task = Shortage::new("cannot start the server's task");
            let acceptor = loop {
                match spawn_scoped_on(accepting_task(), worker_index(), scope, accept) {
                    Ok(acceptor) => break acceptor,
                    Err(error) if no_task.back_off(&error, &Roster::default()).is_ok() => {}
                    // The caller was cancelled during the pause.
                    Err(_) => return Ok(()),
                }
            };
            if acceptor.wait().is_err() {
                stop.cancel();
            }
            acceptor.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }

    fn check(&self) -> io::Result<()> {
        let fault = if self.max_connections == 0 {
            "a server's max_connections must be at least 1"
        } else if self.io_timeout == Some(Duration::ZERO) {
            "a server's io_timeout cannot be zero; use None for no timeout"
        } else {
            return Ok(());
        };
        Err(io::Error::new(ErrorKind::InvalidInput, fault))
    }

    fn accept_and_drain(
        self,
        stop: &CancelToken,
        protocol: &impl Protocol<L::Stream>,
        origin: &'static Location<'static>,
    ) -> io::Result<()> {
        let (roster, listener) = (Roster::default(), Arc::new(self.listener));
        let clients = &Clients::new(&roster, &self.metrics, protocol, origin);
        let acceptor = &Acceptor::new(self.max_connections, self.io_timeout, stop);
        let workers = Handle::current().map_or(1, |runtime| runtime.metrics().workers);
        scope(|tasks| {
            for worker in (0..workers).filter(|&worker| worker != worker_index()) {
                acceptor.stand_by(worker, Arc::clone(&listener), clients, tasks);
            }
            let Err(end) = acceptor.run(Role::Leader, &*listener, clients, tasks);

            stop.cancel();
            // A standby whose worker is stuck would keep the port open.
            if let Err(shared) = Arc::try_unwrap(listener) {
                shared.stop(Seal::NEW);
            }
            roster.cancel_tokens();
            clients.lobby.dismiss(usize::MAX);
            if with_timeout(self.drain_timeout, || roster.wait_for_fewer_than(1)).is_err() {
                let (left, time) = (roster.len(), self.drain_timeout);
                log::warn!("cancelling the connections still open after draining {time:?}: {left}");
                tasks.cancel();
                shield(|| name_those_left(&roster));
            }
            if Cancelled::from_io(&end).is_some() { Ok(()) } else { Err(end) }
        })
    }
}

/// Waits for the connections that have been cancelled, and logs their tasks if that takes long.
fn name_those_left(roster: &Roster) {
    const MOST_NAMED: usize = 10;
    let mut patience = Duration::from_secs(1);
    while with_timeout(patience, || roster.wait_for_fewer_than(1)).is_err() {
        let (left, names) = (roster.len(), roster.task_names(MOST_NAMED).join(", "));
        log::warn!(
            "the drain waits for {left} connections that were cancelled, among them {names}"
        );
        patience = patience.saturating_mul(4);
    }
}
