//! What a server needs of a listener, and what each failure of `accept` means.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;

use super::protocol::Peer;
use crate::stream::Stream;
use crate::sys::{self, AsFd};
use crate::{TcpListener, TcpStream};

/// A socket that a [`Server`](crate::Server) can accept from: [`TcpListener`] or `UnixListener`.
///
/// The trait is sealed.
pub trait Listener: Accept<<Self as Listener>::Stream> {
    /// The connection that a handler gets.
    type Stream: Read + Write + AsFd + Send + Sync + 'static;
}

/// Other crates cannot make one, so a `Listener` bound does not let them call the methods below.
#[derive(Debug)]
pub struct Seal(());

impl Seal {
    pub(crate) const NEW: Self = Self(());
}

/// Other crates cannot name this trait.
pub trait Accept<S>: AsFd + Send + Sync {
    /// Readies it for a server, which is its only user from now on.
    fn prepare(&self, _: Seal) -> io::Result<()>;
    /// Turns Nagle's algorithm off, for the connections that inherit that.
    fn send_at_once(&self, _: Seal);
    /// Accepts a client, with the place that `take_place` gives. No place is held during a wait.
    fn next_client<P>(
        &self,
        _: Seal,
        io_timeout: Option<Duration>,
        take_place: impl Fn() -> io::Result<P>,
    ) -> io::Result<(S, Peer, P)>;
    /// Stops listening, while others may still be in `next_client`.
    fn stop(&self, _: Seal);
    /// The number of the stream's descriptor.
    fn number(_: Seal, stream: &S) -> u64;
    /// For a protocol that has called `send_at_once`.
    fn into_stream(_: Seal, stream: S) -> Stream;
}

macro_rules! listener {
    ($listener:ty, $stream:ty, $kind:ident, $peer:expr) => {
        impl Listener for $listener {
            type Stream = $stream;
        }

        impl Accept<$stream> for $listener {
            fn prepare(&self, _: Seal) -> io::Result<()> {
                // Whoever borrowed the descriptor is done with it, so one look here saves one for
                // each connection.
                let is_plain = sys::reports_every_byte(sys::borrow(&*self.0.std()?));
                self.0.is_exposed.store(!is_plain, Relaxed);
                self.set_nonblocking(false)
            }

            fn send_at_once(&self, _: Seal) {
                // A Unix listener refuses it, and has no need of it.
                let _ = self.0.std().map(|it| rustix::net::sockopt::set_tcp_nodelay(&*it, true));
            }

            fn next_client<P>(
                &self,
                _: Seal,
                io_timeout: Option<Duration>,
                take_place: impl Fn() -> io::Result<P>,
            ) -> io::Result<($stream, Peer, P)> {
                let (place, (stream, peer)) = self.accept_with(take_place)?;
                if io_timeout.is_some() {
                    stream.set_read_timeout(io_timeout)?;
                    stream.set_write_timeout(io_timeout)?;
                }
                Ok((stream, $peer(peer), place))
            }

            fn stop(&self, _: Seal) {
                // If this fails, the calls end all the same, and the drop closes the socket.
                let _ = self.close();
            }

            fn number(_: Seal, stream: &$stream) -> u64 {
                sys::number(stream.0.green.get_ref())
            }

            fn into_stream(_: Seal, stream: $stream) -> Stream {
                // Only Linux is known to pass the option on from the listener.
                if !cfg!(target_os = "linux") {
                    let _ =
                        stream.0.std().map(|it| rustix::net::sockopt::set_tcp_nodelay(&*it, true));
                }
                Stream::$kind(stream)
            }
        }
    };
}

listener!(TcpListener, TcpStream, Tcp, Peer::Ip);
#[cfg(unix)]
listener!(crate::unix::UnixListener, crate::unix::UnixStream, Unix, |it| Peer::Unix(Box::new(it)));

/// Whether the error belongs to one client, which went away or became unreachable in the backlog.
pub(super) fn is_passing(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        ConnectionAborted | ConnectionReset | HostUnreachable | NetworkUnreachable | NetworkDown
    )
}

/// Whether no later `accept` can succeed: it was cancelled, or the socket no longer listens.
pub(super) fn is_final(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        None | Some(Errno::BADF | Errno::INVAL | Errno::NOTSOCK | Errno::OPNOTSUPP)
    )
}
