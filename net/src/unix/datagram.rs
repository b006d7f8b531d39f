//! Unix datagram sockets.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use rustix::net::RecvFlags;

use super::addr;
use super::backoff::send_with_backoff;
use crate::socket::{Socket, StdSocket};
use crate::sys::SEND;
use crate::twin;

/// A Unix datagram socket: the twin of [`std::os::unix::net::UnixDatagram`].
///
/// Each call moves one whole datagram, or none if it fails or is cancelled. A send waits while the
/// receiver's queue is full. What does not fit the receiver's buffer is dropped.
///
/// ```
/// use withy::net::unix::UnixDatagram;
///
/// withy::run(|| {
///     let (a, b) = UnixDatagram::pair()?;
///     withy::spawn(move || a.send(b"ping"));
///     assert_eq!(b.recv(&mut [0; 64])?, 4);
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub struct UnixDatagram(Socket<net::UnixDatagram>);

twin::socket!(UnixDatagram, net::UnixDatagram);

impl UnixDatagram {
    /// Binds to a path, which must not exist yet.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixDatagram> {
        Socket::new(net::UnixDatagram::bind(path)?).map(Self)
    }

    /// Binds to an address, which on Linux may be an abstract name.
    pub fn bind_addr(socket_addr: &SocketAddr) -> io::Result<UnixDatagram> {
        Socket::new(net::UnixDatagram::bind_addr(socket_addr)?).map(Self)
    }

    /// Makes a socket with no address.
    pub fn unbound() -> io::Result<UnixDatagram> {
        Socket::new(net::UnixDatagram::unbound()?).map(Self)
    }

    /// Makes two unnamed sockets that are connected to each other.
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        let (a, b) = net::UnixDatagram::pair()?;
        Ok((Self(Socket::new(a)?), Self(Socket::new(b)?)))
    }

    /// Makes the socket at this path the only peer.
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.0.std()?.connect(path)
    }

    /// Sends a datagram to the [connected](Self::connect) peer.
    #[inline]
    pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.0.send(buf)
    }

    /// Sends a datagram to the socket at a path.
    ///
    /// The kernel does not say when a full receiver has room again, so this retries on a timer.
    /// [`send`](Self::send) is woken at once.
    pub fn send_to<P: AsRef<Path>>(&self, buf: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr(buf, &SocketAddr::from_pathname(path)?)
    }

    /// As [`send_to`](Self::send_to), to an address, which on Linux may be an abstract name.
    pub fn send_to_addr(&self, buf: &[u8], socket_addr: &SocketAddr) -> io::Result<usize> {
        let to = addr::to_raw(socket_addr)?;
        send_with_backoff(&self.0.green, |socket| Ok(rustix::net::sendto(socket, buf, SEND, &to)?))
    }

    /// Waits for a datagram, and returns its length.
    #[inline]
    pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.recv(buf, RecvFlags::empty())
    }

    /// Waits for a datagram, and returns its length and its sender.
    pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let (len, from) = self.0.recv_from(buf, RecvFlags::empty())?;
        Ok((len, addr::from_raw(from)?))
    }

    twin::timeouts!();

    twin::forward! {
        /// Makes the socket at this address the only peer.
        fn connect_addr(socket_addr: &SocketAddr) -> ();
        /// The address that it is bound to.
        fn local_addr() -> SocketAddr;
        /// The address that it is connected to.
        fn peer_addr() -> SocketAddr;
        /// Ends receiving, sending or both, for every clone. A `recv` that would wait then returns 0.
        fn shutdown(how: Shutdown) -> ();
    }
}

impl StdSocket for net::UnixDatagram {}
