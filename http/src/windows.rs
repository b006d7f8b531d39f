//! What only Windows has: its trait for lending a socket.

use std::os::windows::io::{AsSocket, BorrowedSocket};

use crate::upgraded::Upgraded;

/// The socket, to wait for. Reading or writing through it would bypass TLS and the buffers.
impl AsSocket for Upgraded {
    fn as_socket(&self) -> BorrowedSocket<'_> {
        self.socket().as_socket()
    }
}
