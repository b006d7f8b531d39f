//! What a cancel does to a library's call.
//!
//! A library does not know about cancels. It takes the error for its server's, and may put the connection
//! back into a pool, or try the pool's next one. So there are two rules:
//!
//! - **A call that fails for a cancel severs its streams.** Nobody can then read the reply that is on its way.
//! - **Waits that begin after a cancel get a period of grace,** in which a pool can check a connection. When
//!   that runs out, one call fails, and the next wait begins a new period. This also keeps a library that
//!   retries from spinning, and from flooding its server with connections.

use std::ffi::c_int;
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use withy_runtime::internal::log::warn;
use withy_runtime::internal::{self, Grace, Registration};
use withy_runtime::{Cancelled, shield, task, time, with_deadline};

use crate::descriptor::{self, check, fail, option};

/// The first period of grace. Each later one is twice as long, so that a slow server too can answer in one.
const FIRST_GRACE: Duration = Duration::from_millis(200);
const MOST_DOUBLINGS: u16 = 3;
/// The log names a task that has used up this many periods.
const STUBBORN: u16 = 5;

/// The `SO_RCVLOWAT` that marks a severed socket. On one that is shut down the option has no other effect,
/// and unlike a table of numbers it is shared by duplicates and ends with the socket.
const SEVERED: c_int = 1021;

/// Runs `wait`, which must fail if it is cancelled. If the caller is already, only the end of its grace does that.
pub(crate) fn with_grace<T>(wait: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let Err((why, grace)) = internal::check_cancel() else { return wait() };
    let period = FIRST_GRACE * (1 << grace.used_up.min(MOST_DOUBLINGS));
    let ends = grace.ends.unwrap_or_else(|| time::now() + period);
    let result = shield(|| with_deadline(ends, wait));
    if !is_cancel(&result) {
        internal::keep_grace(Grace { ends: Some(ends), ..grace });
        return result;
    }
    let used_up = grace.used_up.saturating_add(1);
    internal::keep_grace(Grace { ends: None, used_up });
    if let Some(task) = (used_up == STUBBORN).then(task::current).flatten() {
        warn!(
            "{task} ignores being cancelled: {used_up} calls of a library have failed with \"{why}\"; \
             return the error, or call it inside `withy::shield` or `withy::abandonable`"
        );
    }
    Err(why.into())
}

/// Fails if the caller is cancelled.
#[inline]
pub(crate) fn fail_if_cancelled() -> io::Result<()> {
    internal::check_cancel().map_err(|(why, _)| why.into())
}

pub(crate) fn is_cancel<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| Cancelled::from_io(error).is_some())
}

/// A cancel is `ETIMEDOUT` or `ECANCELED`, and never `EINTR`, which callers retry.
pub(crate) fn errno_of(error: &io::Error) -> c_int {
    error.raw_os_error().unwrap_or_else(|| match Cancelled::from_io(error) {
        Some(why) if why.is_timeout() => libc::ETIMEDOUT,
        Some(_) => libc::ECANCELED,
        None => libc::EIO,
    })
}

/// If the descriptor is a connected stream socket, this shuts it down and discards what it has received.
///
/// The discarding matters: libpq, for one, goes on to read after its write has failed.
pub(crate) fn sever(fd: RawFd, registration: &Registration) {
    registration.while_open(|| sever_open(fd));
}

fn sever_open(fd: RawFd) {
    let is_stream =
        matches!(option(fd, libc::SO_TYPE), Some(libc::SOCK_STREAM | libc::SOCK_SEQPACKET));
    // Other processes may share a standard stream.
    if !is_stream || !descriptor::is_connected(fd) || fd <= libc::STDERR_FILENO {
        return;
    }
    let (mark, mut queued): (_, c_int) = (SEVERED, 0);
    // SAFETY: each pointer comes with the length of what it points to.
    unsafe {
        let len = size_of::<c_int>() as libc::socklen_t;
        libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const mark).cast(), len);
        // After this the kernel refuses what the peer sends, so the loop ends.
        if libc::shutdown(fd, libc::SHUT_RDWR) == 0 {
            // One call takes it all, so that a reader on another thread sees no gap in the stream.
            libc::ioctl(fd, libc::FIONREAD, &mut queued);
            let mut scrap = vec![0_u8; queued.max(1) as usize];
            let (scrap, len) = (scrap.as_mut_ptr().cast(), scrap.len());
            while matches!(check(libc::recv(fd, scrap, len, libc::MSG_DONTWAIT)), Ok(1..)) {}
        }
    }
}

/// For a call that has met the end of a stream: fails if that is the work of [`sever`], and not the peer's.
/// A stream that was cut short must not look whole.
pub(crate) fn fail_if_severed(fd: RawFd) -> io::Result<()> {
    let is_shut_down = || descriptor::events_now(fd, 0) & libc::POLLHUP != 0;
    if option(fd, libc::SO_RCVLOWAT) == Some(SEVERED) && is_shut_down() {
        fail_if_cancelled()?;
        return fail(libc::ECONNABORTED);
    }
    Ok(())
}
