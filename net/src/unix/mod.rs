//! Unix domain sockets: the twin of [`std::os::unix::net`].

mod addr;
mod backoff;

mod datagram;
mod stream;

#[doc(no_inline)]
pub use std::os::unix::net::SocketAddr;

pub use datagram::UnixDatagram;
pub use stream::{Incoming, UnixListener, UnixStream};
