//! The sockets that a server runs on, and the two ways in which it uses one: polled by hyper, and with
//! blocking calls after an upgrade.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
#[cfg(unix)]
use std::os::fd::AsFd as Lend;
#[cfg(windows)]
use std::os::windows::io::AsSocket as Lend;

use futures_io::{AsyncRead, AsyncWrite};
use withy_net::{TcpListener, TcpStream};

/// A socket that a [`Server`](crate::Server) can accept from: a [`TcpListener`] or a `UnixListener`.
///
/// The trait is sealed.
pub trait Listener: withy_net::Listener + Sealed {}

impl Listener for TcpListener {}

/// Other crates cannot name this trait, nor reach into what its method gives.
pub trait Sealed: withy_net::Listener {
    fn take_over(stream: Self::Stream) -> io::Result<Accepted>;
}

/// A new connection.
#[expect(missing_debug_implementations, reason = "other crates cannot name it")]
pub struct Accepted {
    pub(crate) socket: Box<dyn Transport>,
    pub(crate) peer: Option<SocketAddr>,
}

impl Sealed for TcpListener {
    fn take_over(stream: TcpStream) -> io::Result<Accepted> {
        // hyper gathers what belongs together, so Nagle's algorithm could only delay it.
        stream.set_nodelay(true)?;
        Ok(Accepted { peer: Some(stream.peer_addr()?), socket: Box::new(stream) })
    }
}

/// A connection, with or without TLS, while it carries HTTP.
pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin {
    fn into_blocking(self: Box<Self>) -> Box<dyn Blocking>;
}

/// The same connection after an upgrade.
pub(crate) trait Blocking: Read + Write + Send + Sync {
    fn socket(&self) -> &dyn Socket;
}

/// What lies under any TLS.
pub(crate) trait Socket: Lend {
    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()>;
}

impl Socket for TcpStream {
    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.set_nonblocking(nonblocking)
    }
}

impl<S> Transport for S
where
    S: Socket + Blocking + AsyncRead + AsyncWrite + Unpin + 'static,
{
    fn into_blocking(self: Box<Self>) -> Box<dyn Blocking> {
        self
    }
}

impl<S: Socket + Read + Write + Send + Sync> Blocking for S {
    fn socket(&self) -> &dyn Socket {
        self
    }
}
