//! Questions about a socket that neither rustix nor socket2 can ask.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Whether `SO_RCVLOWAT` is 1, so that the socket polls as readable as soon as it holds a byte.
pub(crate) fn reports_every_byte(socket: BorrowedFd<'_>) -> bool {
    option(socket, libc::SO_RCVLOWAT) == Some(1)
}

/// Whether the peer has yet to acknowledge some of what was sent on a TCP socket that is shut down
/// for writing.
pub(crate) fn has_unacknowledged_bytes(socket: BorrowedFd<'_>) -> bool {
    // Linux counts the end of the stream as a byte.
    #[cfg(target_os = "linux")]
    let (request, none) = (libc::TIOCOUTQ, 1);
    #[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
    let (request, none) = (libc::FIONWRITE, 0);
    #[cfg(not(target_vendor = "apple"))]
    {
        let mut count: c_int = 0;
        // SAFETY: the request writes one `int`.
        unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut count) == 0 && count > none }
    }
    #[cfg(target_vendor = "apple")]
    option(socket, libc::SO_NWRITE).is_some_and(|count| count > 0)
}

fn option(socket: BorrowedFd<'_>, name: c_int) -> Option<c_int> {
    let (mut value, mut len): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
    let (socket, place) = (socket.as_raw_fd(), (&raw mut value).cast());
    // SAFETY: the kernel writes at most `len` bytes.
    let result = unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, name, place, &mut len) };
    (result == 0).then_some(value)
}
