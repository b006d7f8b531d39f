//! Bytes that a TCP socket holds and that no read gives: an urgent one, and those that it has yet to
//! deliver. Only Linux tells of the latter.

use rustix::net::RecvFlags;

use crate::engine::sys::readiness::Sock;

/// Takes the urgent byte, if there is one, and never waits. The socket must stay open meanwhile.
pub(crate) fn discard_urgent_byte(sock: Sock) {
    let _ = rustix::net::recv(sock.as_fd(), &mut [0], RecvFlags::OOB | RecvFlags::DONTWAIT);
}

/// Sends the acknowledgement that the socket is delaying, for which its peer may hold bytes back.
pub(crate) fn acknowledge_now(_sock: Sock) {
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_quickack(_sock.as_fd(), true);
}

/// Whether the socket has bytes that will reach its peer even if nobody reads or writes.
pub(crate) fn has_bytes_in_flight(_sock: Sock) -> bool {
    #[cfg(not(target_os = "linux"))]
    return false;
    #[cfg(target_os = "linux")]
    {
        // Words of `struct tcp_info`. The libc crate lacks the last two.
        let info = _sock.option::<58>(libc::IPPROTO_TCP, libc::TCP_INFO);
        let [segment, unacknowledged, unsent, window] = [4, 6, 36, 57].map(|word| info[word]);
        // ESTABLISHED, FIN_WAIT1, CLOSE_WAIT, LAST_ACK and CLOSING.
        let can_send = matches!(info[0].to_ne_bytes()[0], 1 | 4 | 8 | 9 | 11);
        can_send && (unacknowledged > 0 || (unsent > 0 && window >= unsent.min(segment)))
    }
}
