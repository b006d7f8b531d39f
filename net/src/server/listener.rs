//! What a server needs of a listener, and what each failure of `accept` means.

use std::fmt::Debug;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;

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
pub trait Accept<S>: AsFd {
    /// Readies it for a server, which is its only user from now on.
    fn prepare(&self, _: Seal) -> io::Result<()>;
    fn next_client(
        &self,
        _: Seal,
        io_timeout: Option<Duration>,
    ) -> io::Result<(S, impl Debug + Send + 'static + use<Self, S>)>;
    /// Whether a read would not have to wait.
    fn has_input(_: Seal, stream: &S) -> bool;
    fn hang_up(_: Seal, stream: &S, quiet: Duration) -> io::Result<()>;
}

macro_rules! listener {
    ($listener:ty, $stream:ty) => {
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

            fn next_client(
                &self,
                _: Seal,
                io_timeout: Option<Duration>,
            ) -> io::Result<($stream, impl Debug + Send + 'static + use<>)> {
                let (stream, peer) = self.accept()?;
                if io_timeout.is_some() {
                    stream.set_read_timeout(io_timeout)?;
                    stream.set_write_timeout(io_timeout)?;
                }
                Ok((stream, peer))
            }

            fn has_input(_: Seal, stream: &$stream) -> bool {
                stream.0.has_input()
            }

            fn hang_up(_: Seal, stream: &$stream, quiet: Duration) -> io::Result<()> {
                stream.hang_up(quiet)
            }
        }
    };
}

listener!(TcpListener, TcpStream);
#[cfg(unix)]
listener!(crate::unix::UnixListener, crate::unix::UnixStream);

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
