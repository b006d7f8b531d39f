//! What every server does with its sockets: listen, wait for a request, and hang up politely.

use std::io::{self, BufRead, Write};
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use withy::net::{TcpListener, TcpStream};
use withy::{CancelToken, Cancelled};

/// The `--listen` flag, whose default is `PORT` on loopback.
#[derive(clap::Args)]
pub struct Listen<const PORT: u16> {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", value_parser = resolve)]
    #[arg(default_value_t = SocketAddr::from(([127, 0, 0, 1], PORT)))]
    listen: SocketAddr,
}

impl<const PORT: u16> Listen<PORT> {
    /// Starts to listen, and says so on stdout.
    pub fn bind(&self) -> io::Result<TcpListener> {
        let listener = TcpListener::bind(self.listen).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {}: {error}", self.listen))
        })?;
        // Accepted sockets inherit this, which saves a system call for each.
        rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
        writeln!(io::stdout(), "listening on {}", listener.local_addr()?)?;
        Ok(listener)
    }
}

fn resolve(address: &str) -> io::Result<SocketAddr> {
    address.to_socket_addrs()?.next().ok_or_else(|| io::Error::other("it has no address"))
}

/// Skips line ends up to the first byte of a request. False: the client left, or the server stops.
pub fn wait_for_request(reader: &mut impl BufRead, stopping: &CancelToken) -> io::Result<bool> {
    loop {
        match stopping.run(|| reader.fill_buf().map(|input| input.first().copied())) {
            Ok(Some(b'\r' | b'\n')) => reader.consume(1),
            Ok(first) => return Ok(first.is_some()),
            Err(error) if Cancelled::from_io(&error).is_some() => return Ok(false),
            Err(error) => return Err(error),
        }
    }
}

/// Ends a connection whose client may still be sending.
///
/// A close with input unread is a reset, which can cost the client the reply that explains it.
#[cold]
#[inline(never)] // `io::copy` has a large buffer, which would join the frame of every caller.
pub fn hang_up(mut stream: &TcpStream) {
    if stream.shutdown(Shutdown::Write).is_ok() {
        let _ =
            withy::with_timeout(Duration::from_secs(1), || io::copy(&mut stream, &mut io::sink()));
    }
}
