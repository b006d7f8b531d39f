//! Unix listeners and streams.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, SockRef};

use super::addr;
use super::backoff::send_with_backoff;
use crate::socket::{Socket, StdSocket};
use crate::twin;

/// A Unix socket that accepts connections: the twin of [`std::os::unix::net::UnixListener`].
///
/// As in std, its file stays behind when it is dropped or closed.
///
/// ```
/// use std::io::{self, Write};
/// use withy::net::unix::{UnixListener, UnixStream};
///
/// let path = std::env::temp_dir().join(format!("greeter-{}.sock", std::process::id()));
/// withy::run(|| {
///     let listener = UnixListener::bind(&path)?;
///     withy::spawn(move || listener.accept()?.0.write_all(b"hello"));
///     assert_eq!(io::read_to_string(UnixStream::connect(&path)?)?, "hello");
///     std::fs::remove_file(&path)
/// })?;
/// # io::Result::Ok(())
/// ```
pub struct UnixListener(pub(crate) Socket<net::UnixListener>);

twin::socket!(UnixListener, net::UnixListener);
twin::incoming!(UnixListener, UnixStream);

impl UnixListener {
    /// Listens at a path, which must not exist yet.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixListener> {
        Socket::new(net::UnixListener::bind(path)?).map(Self)
    }

    /// Listens at an address, which on Linux may be an abstract name.
    pub fn bind_addr(socket_addr: &SocketAddr) -> io::Result<UnixListener> {
        Socket::new(net::UnixListener::bind_addr(socket_addr)?).map(Self)
    }

    /// Waits for a connection, and returns it with the peer's address. A cancelled call takes none.
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        self.accept_with(|| Ok(())).map(|((), client)| client)
    }

    /// Calls `before` ahead of each try, and gives what that gave for the one that succeeded.
    pub(crate) fn accept_with<B>(
        &self,
        before: impl Fn() -> io::Result<B>,
    ) -> io::Result<(B, (UnixStream, SocketAddr))> {
        let try_accept = |_: &_| Ok((before()?, self.0.try_accept(|it| it.accept())?));
        let accepted = self.0.recv_until_shutdown(try_accept)?;
        let (given, (stream, peer)) = accepted.ok_or(Errno::INVAL)?;
        Ok((given, (UnixStream(Socket::new(stream)?), peer)))
    }

    twin::forward! {
        /// The address that it listens at.
        fn local_addr() -> SocketAddr;
    }
}

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = Incoming<'a>;

    fn into_iter(self) -> Incoming<'a> {
        self.incoming()
    }
}

/// A Unix stream socket: the twin of [`std::os::unix::net::UnixStream`].
///
/// It reads, writes and cancels as [`TcpStream`](crate::TcpStream) does.
///
/// ```
/// use std::io::{self, Write};
/// use withy::net::unix::UnixStream;
///
/// withy::run(|| {
///     let (mut writer, reader) = UnixStream::pair()?;
///     withy::spawn(move || writer.write_all(b"hello"));
///     assert_eq!(io::read_to_string(reader)?, "hello");
///     io::Result::Ok(())
/// })?;
/// # io::Result::Ok(())
/// ```
pub struct UnixStream(pub(crate) Socket<net::UnixStream>);

twin::socket!(UnixStream, net::UnixStream);
twin::read_and_write!(UnixStream, &UnixStream);

impl UnixStream {
    /// Connects to the listener at a path. While its backlog is full, this waits and can be cancelled.
    /// A caller that is cancelled already opens no connection.
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<UnixStream> {
        Self::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// As [`connect`](Self::connect), to an address, which on Linux may be an abstract name.
    pub fn connect_addr(socket_addr: &SocketAddr) -> io::Result<UnixStream> {
        let addr = addr::to_libc(socket_addr)?;
        let connect = |socket: &net::UnixStream| SockRef::from(socket).connect(&addr);
        Socket::connect_with(Domain::UNIX, |green| send_with_backoff(green, connect)).map(Self)
    }

    /// Makes two unnamed sockets that are connected to each other.
    pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
        let (a, b) = net::UnixStream::pair()?;
        Ok((Self(Socket::new(a)?), Self(Socket::new(b)?)))
    }

    /// Ends the connection as [`TcpStream::hang_up`](crate::TcpStream::hang_up) does. What was
    /// written is with the peer already, so this waits only for its close, or for `quiet`.
    pub fn hang_up(&self, quiet: Duration) -> io::Result<()> {
        self.0.hang_up(quiet, |_| false)
    }

    twin::timeouts!();

    twin::forward! {
        /// The address of this end.
        fn local_addr() -> SocketAddr;
        /// The address of the other end.
        fn peer_addr() -> SocketAddr;
        /// Ends reading, writing or both, for every clone, and wakes the calls that wait for it.
        fn shutdown(how: Shutdown) -> ();
    }
}

impl StdSocket for net::UnixStream {}

impl StdSocket for net::UnixListener {
    const NEEDS_O_NONBLOCK: bool = true;
}
