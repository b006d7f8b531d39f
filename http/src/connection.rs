//! What a handler can learn about the connection that its request came on.

use std::net::SocketAddr;

use withy_runtime::CancelToken;

/// The connection that a request came on.
///
/// A handler gets it as its second argument, and a tower service among the request's extensions. The
/// default has no peer and never drains, which serves to call a handler in a test.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub(crate) peer: Option<SocketAddr>,
    pub(crate) draining: CancelToken,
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

    /// The client, as the log names it.
    pub(crate) fn client(&self) -> String {
        self.peer.map_or_else(|| "a Unix socket".to_owned(), |peer| peer.to_string())
    }
}
