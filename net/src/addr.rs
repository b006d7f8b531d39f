//! Turns names into socket addresses without holding up the worker.

use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::{io, vec};

use withy_runtime::{Cancelled, internal};

/// A value that stands for socket addresses: the twin of [`std::net::ToSocketAddrs`], for the same
/// types.
///
/// A task looks host names up on the blocking pool. If it is cancelled or times out meanwhile, the
/// call fails at once and the look-up is abandoned. A literal address needs no look-up, and a plain
/// thread makes its own. If the pool has no thread and the system refuses it one, the call fails.
///
/// ```
/// use std::time::Duration;
/// use withy::net::ToSocketAddrs;
///
/// let limit = Duration::from_secs(60);
/// let mut addrs = withy::run(|| withy::with_timeout(limit, || "localhost:80".to_socket_addrs()))?;
/// assert!(addrs.all(|addr| addr.ip().is_loopback()));
/// # std::io::Result::Ok(())
/// ```
pub trait ToSocketAddrs {
    /// The addresses, in the order in which to try them.
    type Iter: Iterator<Item = SocketAddr>;

    /// Resolves this value.
    fn to_socket_addrs(&self) -> io::Result<Self::Iter>;
}

/// Hands types that hold no host name to std.
macro_rules! literal {
    ($($type:ty),*) => {$(
        impl ToSocketAddrs for $type {
            type Iter = <Self as net::ToSocketAddrs>::Iter;

            #[inline]
            fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
                net::ToSocketAddrs::to_socket_addrs(self)
            }
        }
    )*};
}

literal!(SocketAddr, SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16));

impl<'a> ToSocketAddrs for &'a [SocketAddr] {
    type Iter = std::iter::Cloned<std::slice::Iter<'a, SocketAddr>>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        Ok(self.iter().cloned())
    }
}

impl ToSocketAddrs for str {
    type Iter = vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        match self.parse() {
            Ok(addr) => Ok(vec![addr].into_iter()),
            Err(_) => look_up(self.to_owned()),
        }
    }
}

impl ToSocketAddrs for (&str, u16) {
    type Iter = vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        let (host, port) = *self;
        match host.parse() {
            Ok(ip) => Ok(vec![SocketAddr::new(ip, port)].into_iter()),
            Err(_) => look_up((host.to_owned(), port)),
        }
    }
}

impl ToSocketAddrs for String {
    type Iter = vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        self.as_str().to_socket_addrs()
    }
}

impl ToSocketAddrs for (String, u16) {
    type Iter = vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        (self.0.as_str(), self.1).to_socket_addrs()
    }
}

impl<T: ToSocketAddrs + ?Sized> ToSocketAddrs for &T {
    type Iter = T::Iter;

    fn to_socket_addrs(&self) -> io::Result<T::Iter> {
        (**self).to_socket_addrs()
    }
}

fn look_up<A>(name: A) -> io::Result<A::Iter>
where
    A: net::ToSocketAddrs<Iter: Send> + Send + 'static,
{
    internal::look_up(move || name.to_socket_addrs())?
}

/// Tries each address until one works or the caller is cancelled. The error is the last one.
pub(crate) fn try_each<T>(
    addrs: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut last_error = None;
    for addr in addrs.to_socket_addrs()? {
        match attempt(addr) {
            Err(error) if Cancelled::from_io(&error).is_none() => last_error = Some(error),
            result => return result,
        }
    }
    Err(last_error.unwrap_or_else(no_addresses))
}

pub(crate) fn no_addresses() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "could not resolve to any addresses")
}
