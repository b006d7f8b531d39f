//! Where a server listens.

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};

use withy::net::TcpListener;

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
