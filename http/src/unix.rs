//! What only Unix has: its sockets, and descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use withy_net::unix::{UnixListener, UnixStream};

use crate::socket::{Accepted, Listener, Sealed, Socket};
use crate::upgraded::Upgraded;

impl Listener for UnixListener {}

impl Sealed for UnixListener {
    fn take_over(stream: UnixStream) -> io::Result<Accepted> {
        Ok(Accepted { peer: None, socket: Box::new(stream) })
    }
}

impl Socket for UnixStream {
    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.set_nonblocking(nonblocking)
    }
}

/// The socket, to wait for. Reading or writing through it would bypass TLS and the buffers.
impl AsFd for Upgraded {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket().as_fd()
    }
}
