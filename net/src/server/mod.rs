//! A server's life: it accepts until it is cancelled, drains, and then cancels what is left.

mod connection;
mod listener;
mod metrics;
mod roster;

mod shortage;

use std::cell::Cell;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::panic::{self, Location};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use withy_runtime::internal::{spawn_scoped_at, spawn_scoped_local};
use withy_runtime::task::Builder;
use withy_runtime::{CancelToken, Cancelled, Scope, scope, shield, with_timeout};

pub use listener::Listener;
pub(crate) use listener::Seal;
pub use metrics::ServerMetrics;
use roster::Roster;
use shortage::Shortage;

/// Runs a handler for each connection, in a task of its own, on all of the runtime's workers.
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
    io_timeout: Option<Duration>,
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
    /// 4. cancels those that are left, waits for them, and returns `Ok`.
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
        self.check()?;
        self.listener.prepare(Seal::NEW)?;
        let (origin, stop) = (Location::caller(), CancelToken::new());
        // A failed spawn drops its closure, which must not take the listener with it.
        let server = Cell::new(Some(self));
        let accept = || {
            let server = server.take().expect("only one spawn succeeds");
            shield(|| server.accept_and_drain(&stop, &handler, origin))
        };
        // The caller only waits to be cancelled: in a generator, no other task would hear of that. The
        // task that accepts shares its worker, so a computation on another cannot put off the shutdown.
        scope(|scope| {
            let mut no_task = Shortage::new("cannot start the server's task");
            let acceptor = loop {
                match spawn_scoped_local(Builder::new().name("accept".to_owned()), scope, accept) {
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

    fn accept_and_drain<H>(
        self,
        stop: &CancelToken,
        handler: &H,
        origin: &'static Location<'static>,
    ) -> io::Result<()>
    where
        H: Fn(L::Stream, &CancelToken) -> io::Result<()> + Sync,
    {
        let (roster, metrics) = (Roster::default(), self.metrics());
        scope(|connections| {
            let Err(end) =
                stop.run(|| self.accept_all(connections, &roster, &metrics, handler, origin));
            drop(self.listener);
            roster.cancel_tokens();
            if with_timeout(self.drain_timeout, || roster.wait_for_fewer_than(1)).is_err() {
                let (left, time) = (roster.len(), self.drain_timeout);
                log::warn!("cancelling the connections still open after draining {time:?}: {left}");
                connections.cancel();
            }
            if Cancelled::from_io(&end).is_some() { Ok(()) } else { Err(end) }
        })
    }

    fn accept_all<'scope, H>(
        &self,
        connections: &'scope Scope<'scope, '_>,
        roster: &'scope Roster,
        metrics: &'scope ServerMetrics,
        handler: &'scope H,
        origin: &'static Location<'static>,
    ) -> io::Result<Infallible>
    where
        H: Fn(L::Stream, &CancelToken) -> io::Result<()> + Sync,
    {
        let mut no_socket = Shortage::new("cannot accept a connection");
        let mut no_task = Shortage::new("cannot start a connection's task");
        loop {
            roster.wait_for_fewer_than(self.max_connections)?;
            let client = match self.listener.next_client(Seal::NEW, self.io_timeout) {
                Ok(client) => client,
                Err(error) if listener::is_passing(&error) => continue,
                Err(error) if listener::is_final(&error) => return Err(error),
                Err(error) => {
                    no_socket.back_off(&error, roster)?;
                    continue;
                }
            };
            let name = format!("client {:?}", client.1);
            // A failed spawn drops its closure, which must not take the client with it.
            let client = Arc::new(Mutex::new(Some((client, metrics.note_accept()))));
            loop {
                let (client, entry) = (Arc::clone(&client), roster.enter());
                let builder = Builder::new().name(name.clone());
                let spawned = spawn_scoped_at(builder, origin, connections, move || {
                    let taken = client.lock().unwrap().take();
                    let ((stream, peer), open) = taken.expect("only one spawn succeeds");
                    if connection::run(&peer, || handler(stream, entry.token())).is_err() {
                        open.note_failure();
                    }
                });
                match spawned {
                    Ok(_detached) => break,
                    Err(error) => no_task.back_off(&error, roster)?,
                }
            }
        }
    }
}
