//! The scenarios, and what lets one serve several socket types. The parent says whose sockets they are.

pub mod any;
pub mod internet;
#[cfg(unix)]
pub mod local;
pub mod random;
pub mod streams;

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use withy_harness::portable::{AsFd, OwnedFd};

use super::net;
#[cfg(unix)]
use super::unix;
use crate::differential::Notes;

/// One end of a connection, or of a pair of connected datagram sockets.
pub trait End: AsFd + From<OwnedFd> + Into<OwnedFd> + Send + Sync + 'static {
    fn pair() -> io::Result<(Self, Self)>;
    fn get(&self, buf: &mut [u8]) -> io::Result<usize>;
    fn put(&self, buf: &[u8]) -> io::Result<usize>;
    fn try_clone(&self) -> io::Result<Self>;
    fn set_nonblocking(&self, on: bool) -> io::Result<()>;
    fn set_timeouts(&self, read: Option<Duration>, write: Option<Duration>) -> io::Result<()>;
    fn timeouts(&self) -> io::Result<(Option<Duration>, Option<Duration>)>;
    fn take_error(&self) -> io::Result<Option<io::ErrorKind>>;

    /// `Unsupported` where std has no such method.
    fn peek(&self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// `Unsupported` where std has no such method.
    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Receives once, at most `len` bytes.
    fn receive(&self, len: usize) -> io::Result<Vec<u8>> {
        let mut buf = vec![0; len];
        self.get(&mut buf).map(|count| buf[..count].to_vec())
    }
}

macro_rules! end {
    ($type:ty, $pair:expr, $get:ident, $put:ident, $($extra:ident($arg:ty) -> $output:ty),*) => {
        impl End for $type {
            fn pair() -> io::Result<(Self, Self)> {
                $pair
            }
            fn get(&self, buf: &mut [u8]) -> io::Result<usize> {
                (&mut &*self).$get(buf)
            }
            fn put(&self, buf: &[u8]) -> io::Result<usize> {
                (&mut &*self).$put(buf)
            }
            fn try_clone(&self) -> io::Result<Self> {
                self.try_clone()
            }
            fn set_nonblocking(&self, on: bool) -> io::Result<()> {
                self.set_nonblocking(on)
            }
            fn set_timeouts(&self, read: Option<Duration>, write: Option<Duration>) -> io::Result<()> {
                self.set_read_timeout(read)?;
                self.set_write_timeout(write)
            }
            fn timeouts(&self) -> io::Result<(Option<Duration>, Option<Duration>)> {
                Ok((self.read_timeout()?, self.write_timeout()?))
            }
            fn take_error(&self) -> io::Result<Option<io::ErrorKind>> {
                Ok(self.take_error()?.map(|error| error.kind()))
            }
            $(fn $extra(&self, arg: $arg) -> io::Result<$output> {
                self.$extra(arg)
            })*
        }
    };
}

end!(net::TcpStream, tcp_pair(), read, write, peek(&mut [u8]) -> usize, shutdown(Shutdown) -> ());
#[cfg(unix)]
end!(unix::UnixStream, Self::pair(), read, write, shutdown(Shutdown) -> ());
end!(net::UdpSocket, udp_pair(), recv, send, peek(&mut [u8]) -> usize);
#[cfg(unix)]
end!(unix::UnixDatagram, Self::pair(), recv, send, shutdown(Shutdown) -> ());

fn tcp_pair() -> io::Result<(net::TcpStream, net::TcpStream)> {
    let listener = net::TcpListener::bind("127.0.0.1:0")?;
    let (a, (b, _)) = (net::TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    a.set_nodelay(true)?;
    b.set_nodelay(true)?;
    Ok((a, b))
}

fn udp_pair() -> io::Result<(net::UdpSocket, net::UdpSocket)> {
    let (a, b) = (net::UdpSocket::bind("127.0.0.1:0")?, net::UdpSocket::bind("127.0.0.1:0")?);
    a.connect(b.local_addr()?)?;
    b.connect(a.local_addr()?)?;
    Ok((a, b))
}
