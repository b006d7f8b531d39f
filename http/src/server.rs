//! A server's settings, and the accepting of connections, which `withy_net::Server` does for it.

use std::io;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body as _;
use tower_service::Service;
use withy_runtime::Handle;

use crate::body::Body;
use crate::connection::Connection;
use crate::counts::Counts;
use crate::handler::{Handler, Site, refuse_body};
use crate::incoming::Incoming;
use crate::limits::Limits;
use crate::listener::Listener;
#[cfg(feature = "monitor")]
use crate::monitor::Monitor;
use crate::session::Http;
#[cfg(feature = "tls")]
use crate::tls::Tls;
use crate::{Error, Result, tower};

/// Serves HTTP/1.0, HTTP/1.1 and HTTP/2 on one listener.
///
/// A handler runs in its connection's task on HTTP/1, and in a task of its own on HTTP/2. A connection that
/// has been idle for half a second has no task.
///
/// It is built on [`withy_net::Server`], and can be made [`from`](From::from) one. For a timeout,
/// `Duration::MAX` is none.
///
/// # Examples
///
/// ```
/// use std::io::{self, Read, Write};
/// use withy::net::{TcpListener, TcpStream};
/// use withy_http::{Body, Connection, Incoming, Request, Response, Result, Server};
///
/// fn shout(request: Request<Incoming>, _: &Connection) -> Result<Response<Body>> {
///     let text = io::read_to_string(request.into_body())?;
///     Ok(Response::new(text.to_uppercase().into()))
/// }
///
/// withy::run(|| {
///     let listener = TcpListener::bind("127.0.0.1:0")?;
///     let mut client = TcpStream::connect(listener.local_addr()?)?;
///     let server = withy::spawn(|| Server::new(listener).max_body_size(1000).serve(shout));
///
///     client.write_all(b"POST / HTTP/1.0\r\nContent-Length: 5\r\n\r\nhello")?;
///     assert!(io::read_to_string(client)?.ends_with("\r\n\r\nHELLO"));
///
///     server.cancel();
///     server.join().unwrap()
/// })?;
/// # io::Result::Ok(())
/// ```
#[derive(Debug)]
#[must_use = "a server accepts nobody until `serve` is called"]
pub struct Server<L> {
    acceptor: withy_net::Server<L>,
    limits: Limits,
    counts: OnceLock<Arc<Counts>>,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
}

/// Keeps its settings. Its `io_timeout` applies only to [upgraded](crate::Upgraded) connections.
impl<L: Listener> From<withy_net::Server<L>> for Server<L> {
    fn from(acceptor: withy_net::Server<L>) -> Self {
        Self {
            acceptor,
            limits: Limits::default(),
            counts: OnceLock::new(),
            #[cfg(feature = "tls")]
            tls: None,
        }
    }
}

impl<L: Listener> Server<L> {
    /// A server without TLS, and with the default that each method below states.
    pub fn new(listener: L) -> Self {
        withy_net::Server::new(listener).into()
    }

    /// Serves HTTPS, and no plain HTTP. A handshake must end within [`head_timeout`](Self::head_timeout).
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Stops accepting while `count` connections are open. By default only descriptors limit them, and
    /// when those run short, the connections that have been idle longest are closed.
    pub fn max_connections(self, count: usize) -> Self {
        Self { acceptor: self.acceptor.max_connections(count), ..self }
    }

    /// Sets how long requests may go on after the server is cancelled: 5 seconds by default.
    pub fn drain_timeout(self, time: Duration) -> Self {
        Self { acceptor: self.acceptor.drain_timeout(time), ..self }
    }

    /// Limits a request's line and headers: to 32 KiB by default. More gets a 431, and so do more than
    /// 100 headers on HTTP/1.
    pub fn max_head_size(mut self, bytes: usize) -> Self {
        self.limits.max_head_size = bytes;
        self
    }

    /// Limits a request's body: to 2 MiB by default. More gets a 413, and if `Content-Length` says so,
    /// [`serve`](Self::serve) does not call the handler. Under [`serve_tower`](Self::serve_tower) the first read
    /// checks that, so a route can have its own `BodyLimit`.
    pub fn max_body_size(mut self, bytes: u64) -> Self {
        self.limits.max_body_size = bytes;
        self
    }

    /// Limits the requests at once on one HTTP/2 connection: to 100 by default. The client is told the
    /// number, and a stream beyond it is refused.
    pub fn max_streams(mut self, count: u32) -> Self {
        self.limits.max_streams = count;
        self
    }

    /// Limits the time from the first byte of an HTTP/1 request to the end of its head: to 10 seconds by
    /// default. Longer gets a 408. On HTTP/2, a connection counts as idle until a head is whole.
    pub fn head_timeout(mut self, time: Duration) -> Self {
        self.limits.head_timeout = time;
        self
    }

    /// Limits how long the server waits for a client that does nothing: to 60 seconds by default.
    ///
    /// That is the wait for a request, for more of its body, and for the client to take more of the
    /// response. A body may fall behind 256 bytes a second by four times as much. It never limits a handler: `withy::with_timeout` does.
    pub fn idle_timeout(mut self, time: Duration) -> Self {
        self.limits.idle_timeout = time;
        self
    }

    /// A handler that gives this server's metrics, and its runtime's, with a dump and a timeline. Nothing serves it
    /// until you do.
    #[cfg(feature = "monitor")]
    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.acceptor.metrics(), self.counts.get_or_init(Arc::default).clone())
    }

    /// Calls `handler` for each request, until the caller is cancelled.
    ///
    /// If the handler fails or panics, the client gets a 500, and the log one line, at `warn` or `error`.
    /// A failure that is the client's fault is logged at `debug`.
    ///
    /// # Cancelling
    ///
    /// A client that leaves does not cancel its handler. It makes reads of the request's body and writes of
    /// the response fail, and cancels [`Connection::gone`].
    ///
    /// Once the caller is cancelled, the server closes its listener and its idle connections, and sends
    /// GOAWAY on HTTP/2. Requests in flight get [`drain_timeout`](Self::drain_timeout) to finish, and are
    /// then cancelled. It returns `Ok` when all have ended.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if a limit other than the body's or the drain's is zero. If the listener
    /// breaks for good, the server drains, and then returns that error.
    ///
    /// # Panics
    ///
    /// Panics outside a runtime.
    #[track_caller]
    pub fn serve<H>(self, handler: H) -> io::Result<()>
    where
        H: Fn(Request<Incoming>, &Connection) -> Result<Response<Body>> + Sync,
    {
        let max_size = self.limits.max_body_size;
        self.run(&|request, connection, responder| {
            if request.body().size_hint().lower() > max_size {
                drop(request);
                refuse_body(max_size, connection, responder);
                return Ok(());
            }
            responder.send(handler(request, connection)?)
        })
    }

    /// Serves a tower service, such as axum's `Router`, as [`serve`](Self::serve) does a function.
    ///
    /// Each request gets a clone of the service, and its [`Connection`] as an extension. The futures are
    /// polled in the request's task. With the feature `tokio` they may use tokio's timers, sockets, files and `spawn`,
    /// and with `axum` a plain function can be a handler: see `blocking`. A future that stays pending for
    /// [`idle_timeout`](Self::idle_timeout) is dropped if its client has left.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use axum::{Router, routing::get};
    ///
    /// async fn nap() -> &'static str {
    ///     if withy::sleep(Duration::from_secs(1)).is_ok() { "rested\n" } else { "woken\n" }
    /// }
    ///
    /// withy::run(|| {
    ///     let listener = withy::net::TcpListener::bind("127.0.0.1:8080")?;
    ///     withy_http::Server::new(listener).serve_tower(Router::new().route("/", get(nap)))
    /// })?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn serve_tower<S, B>(self, service: S) -> io::Result<()>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<Error>> + Clone + Sync,
        B: http_body::Body<Error: Into<Error>>,
    {
        #[cfg(feature = "tokio")]
        withy_runtime::internal::enter_tokio()?;
        #[cfg(feature = "tokio")]
        let serving = crate::ferry::Serving::default();
        let limits = self.limits;
        self.run(&|mut request, connection, responder| {
            // In this order a body that has come whole needs no ferry.
            #[cfg(feature = "tokio")]
            request.body_mut().let_travel(&serving);
            request.body_mut().check_when_read(&limits);
            tower::call(service.clone(), request, connection, responder, &limits)
        })
    }

    #[track_caller]
    fn run(self, handler: &Handler<'_>) -> io::Result<()> {
        self.limits.check()?;
        let runtime = Handle::current().expect("cannot serve here: call this inside `withy::run`");
        let io_timeout = withy_net::internal::io_timeout(&self.acceptor);
        let drain_timeout = withy_net::internal::drain_timeout(&self.acceptor);
        let counts = self.counts.get().map(|counts| &**counts);
        let site =
            Site { counts, handler, limits: &self.limits, io_timeout, drain_timeout, runtime };
        #[cfg(feature = "tls")]
        let tls = self.tls.map(|tls| Box::new(move || tls.new_cipher()) as _);
        #[cfg(not(feature = "tls"))]
        let tls = None;
        withy_net::internal::serve(self.acceptor, &Http::<L> { site, tls, listener: PhantomData })
    }
}
