//! Sending where no poller tells when there is room.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::io::Errno;
use withy_runtime::internal::Backoff;
use withy_runtime::io::Green;
use withy_runtime::{sleep, time};

use crate::socket::would_block;

/// Repeats `op` after ever longer pauses while it would block, within the socket's write timeout.
///
/// This is for a Unix `connect` to a full backlog and a Unix `send_to` to a full receiver, whose
/// sockets poll as writable all along.
pub(super) fn send_with_backoff<T: AsFd, R>(
    green: &Green<T>,
    mut op: impl FnMut(&T) -> io::Result<R>,
) -> io::Result<R> {
    let mut pauses = Backoff::new(Duration::from_micros(50), Duration::from_millis(50));
    let mut full_since = None;
    loop {
        // The inner result hides `EAGAIN` from `send_with`, which would wait on the poller.
        match green.send_with(|socket| Ok(op(socket)))? {
            Err(error) if would_block(&error) && !green.nonblocking()? => {}
            result => return result,
        }
        let now = time::now();
        let waited = now - *full_since.get_or_insert(now);
        let left = green.write_timeout()?.unwrap_or(Duration::MAX).saturating_sub(waited);
        if left.is_zero() {
            return Err(Errno::AGAIN.into());
        }
        sleep(pauses.next().min(left))?;
    }
}
