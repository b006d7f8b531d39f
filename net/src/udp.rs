//! UDP sockets.

use std::io;
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::addr::{ToSocketAddrs, no_addresses, try_each};
use crate::socket::Socket;
use crate::twin;

/// A UDP socket: the twin of [`std::net::UdpSocket`].
///
/// Each call moves one whole datagram, or none if it fails or is cancelled. What does not fit the
/// receiver's buffer is dropped.
///
/// ```
/// use withy::net::UdpSocket;
///
/// withy::run(|| {
///     let (a, b) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
///     a.send_to(b"ping", b.local_addr()?)?;
///     assert_eq!(b.recv_from(&mut [0; 64])?, (4, a.local_addr()?));
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub struct UdpSocket(Socket<net::UdpSocket>);

twin::socket!(UdpSocket, net::UdpSocket);

impl UdpSocket {
    /// Binds to the first of the addresses that works. Port 0 picks a free port.
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<UdpSocket> {
        Socket::new(try_each(addr, net::UdpSocket::bind)?).map(Self)
    }

    /// Makes the first of the addresses that works the only peer.
    pub fn connect<A: ToSocketAddrs>(&self, addr: A) -> io::Result<()> {
        try_each(addr, |addr| self.0.std()?.connect(addr))
    }

    /// Sends a datagram to the [connected](Self::connect) peer.
    #[inline]
    pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.0.send(buf)
    }

    /// Sends a datagram to the first of the addresses.
    pub fn send_to<A: ToSocketAddrs>(&self, buf: &[u8], addr: A) -> io::Result<usize> {
        self.0.send_to(buf, &addr.to_socket_addrs()?.next().ok_or_else(no_addresses)?)
    }

    /// Waits for a datagram, and returns its length.
    #[inline]
    pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.recv(buf, RecvFlags::empty())
    }

    /// Waits for a datagram, and returns its length and its sender.
    #[inline]
    pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.recv_from_with(buf, RecvFlags::empty())
    }

    /// As [`recv`](Self::recv), but leaves the datagram to be received again.
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.recv(buf, RecvFlags::PEEK)
    }

    /// As [`recv_from`](Self::recv_from), but leaves the datagram to be received again.
    pub fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.recv_from_with(buf, RecvFlags::PEEK)
    }

    fn recv_from_with(&self, buf: &mut [u8], flags: RecvFlags) -> io::Result<(usize, SocketAddr)> {
        let (len, from) = self.0.recv_from(buf, flags)?;
        Ok((len, from.ok_or(Errno::INVAL)?.try_into()?))
    }

    twin::timeouts!();

    twin::forward! {
        /// The address that it is bound to.
        fn local_addr() -> SocketAddr;
        /// The address that it is connected to.
        fn peer_addr() -> SocketAddr;
        /// Allows sending to broadcast addresses (`SO_BROADCAST`).
        fn set_broadcast(broadcast: bool) -> ();
        /// Whether it may send to broadcast addresses.
        fn broadcast() -> bool;
        /// Sets the time to live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of outgoing packets.
        fn ttl() -> u32;
        /// Has its IPv4 multicasts delivered on this host too (`IP_MULTICAST_LOOP`).
        fn set_multicast_loop_v4(multicast_loop_v4: bool) -> ();
        /// Whether its IPv4 multicasts are delivered on this host too.
        fn multicast_loop_v4() -> bool;
        /// Has its IPv6 multicasts delivered on this host too (`IPV6_MULTICAST_LOOP`).
        fn set_multicast_loop_v6(multicast_loop_v6: bool) -> ();
        /// Whether its IPv6 multicasts are delivered on this host too.
        fn multicast_loop_v6() -> bool;
        /// Sets the time to live of its IPv4 multicasts (`IP_MULTICAST_TTL`).
        fn set_multicast_ttl_v4(multicast_ttl_v4: u32) -> ();
        /// The time to live of its IPv4 multicasts.
        fn multicast_ttl_v4() -> u32;
        /// Joins an IPv4 group, on the interface that has this address; `0.0.0.0` lets the system pick.
        fn join_multicast_v4(multiaddr: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Leaves an IPv4 group.
        fn leave_multicast_v4(multiaddr: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Joins an IPv6 group, on the interface that has this index; 0 lets the system pick.
        fn join_multicast_v6(multiaddr: &Ipv6Addr, interface: u32) -> ();
        /// Leaves an IPv6 group.
        fn leave_multicast_v6(multiaddr: &Ipv6Addr, interface: u32) -> ();
    }
}
