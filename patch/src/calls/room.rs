//! How much a blocking stream socket that polls as writable takes without waiting.

use std::fs;
use std::os::fd::RawFd;

use libc::{PIPE_BUF, SO_SNDBUF, SO_TYPE, SOCK_STREAM, TCP_MAXSEG, TCP_NOTSENT_LOWAT};

use crate::descriptor::{has_sent_everything, option, tcp_option};

/// The most that TCP's options can take from a segment.
const TCP_OPTIONS: usize = 40;
/// One of the kernel's buffers holds at least 17 pages of a file, so this much fits whatever its offset.
const IN_ONE_BUFFER: usize = 32 * 1024;

pub(super) struct Room {
    fd: RawFd,
    /// For TCP: a send waits while this many bytes have yet to leave.
    unsent_limit: Option<usize>,
}

impl Room {
    /// `None` if `fd` is no stream socket.
    pub(super) fn of(fd: RawFd) -> Option<Self> {
        (option(fd, SO_TYPE)? == SOCK_STREAM).then(|| Self { fd, unsent_limit: unsent_limit(fd) })
    }

    /// Ask just after the socket has polled as writable.
    pub(super) fn now(&self) -> usize {
        // A third of the buffer is free, and some of that goes on bookkeeping.
        let in_buffer = (option(self.fd, SO_SNDBUF).unwrap_or(0) as usize / 8).max(PIPE_BUF);
        // Less than half of the limit is used.
        let below_limit = self.unsent_limit.map_or(usize::MAX, |limit| limit.div_ceil(2));
        if below_limit >= in_buffer {
            return in_buffer;
        }
        // The kernel checks the limit only as it starts a segment, so an empty queue takes a whole one.
        let segment = tcp_option(self.fd, TCP_MAXSEG).filter(|_| has_sent_everything(self.fd));
        let segment = (segment.unwrap_or(0) as usize).saturating_sub(TCP_OPTIONS);
        below_limit.max(segment.min(IN_ONE_BUFFER)).min(in_buffer)
    }
}

/// `TCP_NOTSENT_LOWAT`, where 0 stands for the system's setting.
fn unsent_limit(fd: RawFd) -> Option<usize> {
    match tcp_option(fd, TCP_NOTSENT_LOWAT)? {
        0 => {
            let setting = fs::read_to_string("/proc/sys/net/ipv4/tcp_notsent_lowat").ok()?;
            setting.trim().parse().ok().filter(|&limit| limit > 0)
        }
        limit => Some(limit.cast_unsigned() as usize),
    }
}
