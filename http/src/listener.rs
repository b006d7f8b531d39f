//! The sockets that a server can accept from.

/// A socket that a [`Server`](crate::Server) can accept from: a [`TcpListener`](withy_net::TcpListener) or
/// a `UnixListener`.
///
/// The trait is sealed.
pub trait Listener: withy_net::Listener + Sealed {}

/// Other crates cannot name this trait.
pub trait Sealed {}

impl Listener for withy_net::TcpListener {}
impl Sealed for withy_net::TcpListener {}

#[cfg(unix)]
impl Listener for withy_net::unix::UnixListener {}
#[cfg(unix)]
impl Sealed for withy_net::unix::UnixListener {}
