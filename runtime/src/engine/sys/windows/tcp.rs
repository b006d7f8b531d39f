//! Bytes that a TCP socket holds and that no read gives: an urgent one, and those that it has yet to
//! deliver. Nothing is known here of the latter.

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::RecvFlags;

use crate::engine::sys::readiness::Sock;

pub(crate) fn discard_urgent_byte(sock: Sock) {
    // The event may be out of date, and a socket in blocking mode would then wait for another byte.
    let mut entry = [PollFd::from_borrowed_fd(sock.as_fd(), PollFlags::RDBAND)];
    let polled = rustix::event::poll(&mut entry, Some(&Timespec::default()));
    if polled.is_ok() && entry[0].revents().contains(PollFlags::RDBAND) {
        let _ = rustix::net::recv(sock.as_fd(), &mut [0], RecvFlags::OOB);
    }
}

pub(crate) fn acknowledge_now(_: Sock) {}

pub(crate) fn has_bytes_in_flight(_: Sock) -> bool {
    false
}
