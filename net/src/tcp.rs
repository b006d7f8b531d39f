//! TCP listeners and streams.

use std::io;
use std::net::{self, Shutdown, SocketAddr};
#[cfg(target_os = "linux")]
use std::os::linux::net::TcpStreamExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::RecvFlags;
use socket2::{Domain, SockRef};

use crate::addr::{ToSocketAddrs, try_each};
use crate::socket::{Socket, opened};
use crate::{sys, twin};

/// A TCP socket that accepts connections: the twin of [`std::net::TcpListener`].
///
/// Any number of tasks and threads may wait in [`accept`](Self::accept) at once.
///
/// ```
/// use std::io::{self, Read, Write};
/// use withy::net::{TcpListener, TcpStream};
///
/// withy::run(|| {
///     let listener = TcpListener::bind("127.0.0.1:0")?;
///     let mut client = TcpStream::connect(listener.local_addr()?)?;
///     withy::spawn(move || {
///         for stream in listener.incoming().flatten() {
///             withy::spawn(move || io::copy(&mut &stream, &mut &stream));
///         }
///     });
///
///     let mut echo = [0; 4];
///     client.write_all(b"ping")?;
///     client.read_exact(&mut echo)?;
///     assert_eq!(&echo, b"ping");
///     io::Result::Ok(())
/// })?;
/// # io::Result::Ok(())
/// ```
pub struct TcpListener(pub(crate) Socket<net::TcpListener>);

twin::socket!(TcpListener, net::TcpListener);
twin::incoming!(TcpListener, TcpStream);

impl TcpListener {
    /// Listens on the first of the addresses that works, with `SO_REUSEADDR` and the longest
    /// backlog that the system allows. Port 0 picks a free port.
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<TcpListener> {
        let listener = try_each(addr, net::TcpListener::bind)?;
        // A second `listen` only changes the backlog, and -1 asks for the most.
        rustix::net::listen(&listener, -1)?;
        Socket::new(listener).map(Self)
    }

    /// Waits for a connection, and returns it with the peer's address. A cancelled call takes none.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        self.accept_with(|| Ok(())).map(|((), client)| client)
    }

    /// Calls `before` ahead of each try, and gives what that gave for the one that succeeded.
    pub(crate) fn accept_with<B>(
        &self,
        before: impl Fn() -> io::Result<B>,
    ) -> io::Result<(B, (TcpStream, SocketAddr))> {
        let listener = &self.0.green;
        // The kernel gives a new connection the timeouts of its listener.
        let (read_timeout, write_timeout) = (listener.read_timeout()?, listener.write_timeout()?);
        let (given, (stream, peer)) =
            listener.recv_with(|_| Ok((before()?, self.0.try_accept(accept_with_address)?)))?;
        // It also passes on `SO_RCVLOWAT`, and above 1 a wait would not see all the input.
        let is_plain =
            !self.0.is_exposed.load(Relaxed) || sys::reports_every_byte(sys::borrow(&stream));
        let stream = Socket::new(stream)?;
        let stream = if is_plain { TcpStream::fresh(stream) } else { TcpStream(stream) };
        if read_timeout.or(write_timeout).is_some() {
            stream.set_read_timeout(read_timeout)?;
            stream.set_write_timeout(write_timeout)?;
        }
        Ok((given, (stream, peer)))
    }

    twin::forward! {
        /// The address that it listens on.
        fn local_addr() -> SocketAddr;
        /// Sets the time to live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of outgoing packets.
        fn ttl() -> u32;
        /// Sets `IPV6_V6ONLY`, which the kernel refuses on a bound socket.
        #[deprecated = "set this option before binding, and use `from_std`"]
        #[allow(deprecated)]
        fn set_only_v6(only_v6: bool) -> ();
        /// Whether it accepts IPv6 connections only (`IPV6_V6ONLY`).
        #[deprecated = "set this option before binding, and use `from_std`"]
        #[allow(deprecated)]
        fn only_v6() -> bool;
    }
}

/// A TCP connection: the twin of [`std::net::TcpStream`].
///
/// `&TcpStream` reads and writes too, so one task can read while another writes. A `write` waits
/// until it has sent everything. If it times out or is cancelled after a part, it returns that count.
///
/// ```
/// use std::io::{self, Read};
/// use std::time::Duration;
/// use withy::net::{TcpListener, TcpStream};
///
/// withy::run(|| {
///     let silent = TcpListener::bind("127.0.0.1:0")?;
///     let mut stream = TcpStream::connect(silent.local_addr()?)?;
///     let read = withy::with_timeout(Duration::from_millis(10), || stream.read(&mut [0; 64]));
///     assert_eq!(read.unwrap_err().kind(), io::ErrorKind::TimedOut);
///     io::Result::Ok(())
/// })?;
/// # io::Result::Ok(())
/// ```
pub struct TcpStream(pub(crate) Socket<net::TcpStream>);

twin::socket!(TcpStream, net::TcpStream);
twin::read_and_write!(TcpStream, &TcpStream);

impl TcpStream {
    /// Connects to the first of the addresses that answers. If none does, the error is the last
    /// one's. A cancel or a timeout ends the whole call, and a caller that is cancelled already opens
    /// no connection.
    pub fn connect<A: ToSocketAddrs>(addr: A) -> io::Result<TcpStream> {
        try_each(addr, |addr| Self::connect_within(addr, None))
    }

    /// Connects to one address, or fails with [`TimedOut`](io::ErrorKind::TimedOut). A timeout of
    /// zero is refused with `InvalidInput`.
    pub fn connect_timeout(addr: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        Self::connect_within(*addr, Some(timeout))
    }

    fn connect_within(addr: SocketAddr, timeout: Option<Duration>) -> io::Result<TcpStream> {
        let socket = Socket::connect_with(Domain::for_address(addr), |green| {
            green.set_write_timeout(timeout)?;
            // socket2 calls libc, where a proxy that is loaded with `LD_PRELOAD` can step in.
            match SockRef::from(&*sys::open(green.get_ref())?).connect(&addr.into()) {
                Err(error) if sys::is_connecting(&error) => {}
                result => result?,
            }
            match green.send_with(opened(finish_connecting)) {
                Err(error) if sys::is_timeout(&error) => {
                    Err(io::Error::new(io::ErrorKind::TimedOut, "connection timed out"))
                }
                result => result,
            }
        });
        socket.map(Self::fresh)
    }

    /// Wraps a connection that no other code has had.
    fn fresh(socket: Socket<net::TcpStream>) -> TcpStream {
        Self(Socket::around(socket.green.trust_short_reads()))
    }

    /// Waits for bytes as `read` does, but leaves them to be read again.
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.recv(buf, RecvFlags::PEEK).and_then(|len| self.0.or_reset(len))
    }

    /// Ends the connection so that the peer gets all that was written, even if it is still sending.
    ///
    /// To drop a stream with input unread, or to get input afterwards, is to reset the connection,
    /// which loses replies that are on their way. So this shuts down writing, and discards input. It
    /// returns once the peer has closed, or has acknowledged everything and sent nothing for `quiet`.
    ///
    /// # Cancelling
    ///
    /// It goes on for as long as the peer keeps sending, or does not read. Bound it with a timeout, or
    /// leave that to a [`Server`](crate::Server) that is draining.
    ///
    /// ```
    /// use std::io::{self, Write};
    /// use std::time::Duration;
    /// use withy::net::TcpStream;
    ///
    /// fn refuse(mut stream: TcpStream) -> io::Result<()> {
    ///     stream.write_all(b"the request is too long\n")?;
    ///     withy::with_timeout(Duration::from_secs(1), || stream.hang_up(Duration::from_millis(100)))
    /// }
    /// ```
    pub fn hang_up(&self, quiet: Duration) -> io::Result<()> {
        self.0.hang_up(quiet, |socket| {
            sys::unacknowledged_bytes(sys::borrow(socket)) > sys::END_OF_STREAM
        })
    }

    twin::timeouts!();

    twin::forward! {
        /// The address of this end.
        fn local_addr() -> SocketAddr;
        /// The address of the other end.
        fn peer_addr() -> SocketAddr;
        /// Ends reading, writing or both, for every clone, and wakes the calls that wait for it. On
        /// Windows, as in std, those go on waiting: [`close`](Self::close) ends them.
        fn shutdown(how: Shutdown) -> ();
        /// Sends small writes at once, without Nagle's algorithm (`TCP_NODELAY`).
        fn set_nodelay(nodelay: bool) -> ();
        /// Whether small writes are sent at once.
        fn nodelay() -> bool;
        /// Sets the time to live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of outgoing packets.
        fn ttl() -> u32;
        /// Acknowledges at once, for a while (`TCP_QUICKACK`). In std this is in [`TcpStreamExt`],
        /// which other crates cannot implement.
        #[cfg(target_os = "linux")]
        fn set_quickack(quickack: bool) -> ();
        /// Whether it acknowledges at once.
        #[cfg(target_os = "linux")]
        fn quickack() -> bool;
    }
}

fn accept_with_address(listener: &net::TcpListener) -> io::Result<(net::TcpStream, SocketAddr)> {
    listener.accept().map_err(|error| {
        // On XNU and FreeBSD, the call can succeed with no address for a client that was reset. std
        // then closes the socket, and gives an error of its own, as it does if this is no IP socket.
        let has_no_address = error.raw_os_error().is_none() && listener.local_addr().is_ok();
        if has_no_address { Errno::CONNABORTED.into() } else { error }
    })
}

/// The outcome of a `connect` in progress: `WouldBlock` while there is none.
fn finish_connecting(stream: &net::TcpStream) -> io::Result<()> {
    if sys::is_connected(stream) {
        return Ok(());
    }
    Err(stream.take_error()?.unwrap_or(io::ErrorKind::WouldBlock.into()))
}
