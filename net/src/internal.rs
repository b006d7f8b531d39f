//! What `withy-http` needs of this crate beyond its public API.
//!
//! None of it is for programs: it may change in any release, so that crate pins this one's version.

use std::io;
use std::time::Duration;

use crate::server::Seal;
pub use crate::server::{IDLE_AFTER, Idle, Peer, Protocol};
pub use crate::stream::Stream;
use crate::{Listener, Server};

/// [`Server::serve`], for a protocol that gathers its own output, and so has no use for Nagle's algorithm.
#[track_caller]
pub fn serve<L: Listener>(
    server: Server<L>,
    protocol: &impl Protocol<L::Stream>,
) -> io::Result<()> {
    server.listener.send_at_once(Seal::NEW);
    server.run(protocol)
}

/// The server's [`io_timeout`](Server::io_timeout).
pub fn io_timeout<L>(server: &Server<L>) -> Option<Duration> {
    server.io_timeout
}

/// The server's [`drain_timeout`](Server::drain_timeout).
pub fn drain_timeout<L>(server: &Server<L>) -> Duration {
    server.drain_timeout
}

/// Forgets which kind of listener `stream` came from.
pub fn into_stream<L: Listener>(stream: L::Stream) -> Stream {
    L::into_stream(Seal::NEW, stream)
}
