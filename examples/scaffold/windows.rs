//! What the demos need of Windows. `unix.rs` says what each name means.

use std::io;
use std::os::windows::io::{AsSocket, BorrowedSocket};

use rustix::net::RecvFlags;
use withy::Handle;

/// withy's sockets are always non-blocking here.
pub const DONT_WAIT: RecvFlags = RecvFlags::empty();

pub fn borrow(socket: &impl AsSocket) -> BorrowedSocket<'_> {
    socket.as_socket()
}

/// There is no such limit.
pub fn raise_descriptor_limit() {}

/// There is no signal to ask for one.
pub fn log_dumps(_: Handle) -> io::Result<()> {
    Ok(())
}

pub fn is_timeout(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::TimedOut && error.raw_os_error().is_some()
}
