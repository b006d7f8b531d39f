//! Bytes that a TCP socket has taken and not yet delivered, of which nothing is known here.

use crate::sys::readiness::Sock;

pub(crate) fn acknowledge_now(_: Sock) {}

pub(crate) fn has_bytes_in_flight(_: Sock) -> bool {
    false
}
