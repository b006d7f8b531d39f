//! What a handler can learn about the connection that its request came on.

use std::fmt;
use std::net::SocketAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use withy_runtime::CancelToken;

/// The connection that a request came on.
///
/// A handler gets it as its second argument, and a tower service among the request's extensions. The
/// default has no peer, never drains and is never gone, which serves to call a handler in a test.
#[derive(Clone)]
pub struct Connection {
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) draining: CancelToken,
    pub(crate) presence: Arc<dyn Presence>,
}

// A handler can only read it and cancel its tokens, so a panic leaves nothing half done.
impl UnwindSafe for Connection {}
impl RefUnwindSafe for Connection {}

/// How one protocol finds out that a client has left.
pub(crate) trait Presence: Send + Sync {
    /// Begins to watch for that.
    fn watch(self: Arc<Self>);
    /// The token that watching cancels.
    fn token(&self) -> &CancelToken;
    /// Looks once.
    fn is_gone(self: Arc<Self>) -> bool;
}

impl Connection {
    /// The client's address, or that of a proxy in between. A Unix socket gives `None`.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// A token that is cancelled when the server begins to drain.
    ///
    /// What would otherwise never end, such as a stream of events or a websocket, waits inside
    /// `draining.run(..)`, and then has the server's `drain_timeout` to say goodbye.
    pub fn draining(&self) -> &CancelToken {
        &self.draining
    }

    /// A token that is cancelled when the client has closed its connection, or has reset this request's
    /// HTTP/2 stream.
    ///
    /// A client that leaves does not cancel its handler. A wait that is only worth while for as long as the
    /// client is there, such as a long poll, goes inside `gone.run(..)`.
    ///
    /// An HTTP/1 client that has only finished sending cannot be told from one that has closed. It counts as
    /// gone, and still gets whatever the handler then returns. On HTTP/2 the token is watched until the
    /// response has ended.
    ///
    /// ```
    /// use withy::channel::Receiver;
    /// use withy_http::{Body, Connection, Response, Result};
    ///
    /// fn long_poll(news: &Receiver<String>, connection: &Connection) -> Result<Response<Body>> {
    ///     let item = connection.gone().run(|| news.recv())?;
    ///     Ok(Response::new(item.into()))
    /// }
    /// ```
    pub fn gone(&self) -> &CancelToken {
        let token = self.presence.token();
        self.presence.clone().watch();
        token
    }
}

/// A client, as the log names it.
pub(crate) fn client(peer: Option<SocketAddr>) -> String {
    peer.map_or_else(|| "a Unix socket".to_owned(), |peer| peer.to_string())
}

/// Logs what a client did wrong, or why its connection failed. That is no news for the server's operator.
pub(crate) fn log_close(peer: Option<SocketAddr>, why: &dyn fmt::Display) {
    log::debug!("closed the connection from {}: {}", client(peer), why.to_string().escape_debug());
}

impl Default for Connection {
    fn default() -> Self {
        Self { peer: None, draining: CancelToken::new(), presence: Arc::new(CancelToken::new()) }
    }
}

/// A client that never leaves.
impl Presence for CancelToken {
    fn watch(self: Arc<Self>) {}

    fn token(&self) -> &CancelToken {
        self
    }

    fn is_gone(self: Arc<Self>) -> bool {
        false
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Connection");
        fields.field("peer", &self.peer).field("draining", &self.draining).finish_non_exhaustive()
    }
}
