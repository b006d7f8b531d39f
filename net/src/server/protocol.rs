//! What a server runs on each connection: a plain handler, or a protocol whose connections can be idle.

use std::fmt::{self, Debug};
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use withy_runtime::CancelToken;

/// How long a connection waits for a request on its own task, before it becomes [`Idle`].
pub const IDLE_AFTER: Duration = Duration::from_millis(500);

/// Serves connections whose streams are `S`.
pub trait Protocol<S>: Sync {
    /// What is kept of a connection while it has no task.
    type Session: Send;

    /// Whether idle connections are told to drain when descriptors run short. That suits only a protocol
    /// whose clients connect again by themselves.
    const SHEDS_IDLE: bool = false;

    /// Takes a new connection. It runs in the accepting task, so it must be quick.
    fn open(&self, stream: S, peer: &Peer) -> Self::Session;

    /// Serves the connection until it ends, or is idle. In that case this is called again, perhaps in another
    /// task, when there is input, when `draining` is cancelled, or at [`Idle::until`].
    fn serve(
        &self,
        session: Self::Session,
        draining: &CancelToken,
    ) -> io::Result<Option<Idle<Self::Session>>>;

    /// Whether an idle connection has input, or has ended.
    fn poll_input(session: &Self::Session, context: &mut Context<'_>) -> Poll<()>;
}

/// A connection that needs no task for now.
#[derive(Debug)]
pub struct Idle<S> {
    /// The connection.
    pub session: S,
    /// When to serve it again, even if it has no input.
    pub until: Option<Instant>,
}

/// The other end of a connection.
pub enum Peer {
    /// A TCP client.
    Ip(SocketAddr),
    /// The client of a Unix socket.
    #[cfg(unix)]
    Unix(Box<std::os::unix::net::SocketAddr>),
}

impl Peer {
    /// The address of a TCP client.
    pub fn ip(&self) -> Option<SocketAddr> {
        match self {
            Self::Ip(address) => Some(*address),
            #[cfg(unix)]
            Self::Unix(_) => None,
        }
    }
}

impl Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            #[cfg(unix)]
            Self::Unix(address) => address.fmt(f),
        }
    }
}

/// A user's handler, which keeps its task for as long as its connection lasts.
pub(super) struct Handler<H>(pub(super) H);

impl<S: Send, H: Fn(S, &CancelToken) -> io::Result<()> + Sync> Protocol<S> for Handler<H> {
    type Session = S;

    fn open(&self, stream: S, _: &Peer) -> S {
        stream
    }

    fn serve(&self, stream: S, draining: &CancelToken) -> io::Result<Option<Idle<S>>> {
        self.0(stream, draining).map(|()| None)
    }

    fn poll_input(_: &S, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }
}
