//! Explicit waits, on descriptors that someone else owns.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Instant;

use crate::cancel;
use crate::scheduler::{self, Caller, Direction};

/// Something to [`wait`] for.
#[derive(Clone, Copy, Debug)]
pub enum Wait<'fd> {
    /// A read, a receive or an accept would not block.
    Recv(BorrowedFd<'fd>),
    /// A write or a send would not block, or a connect has ended.
    Send(BorrowedFd<'fd>),
}

impl<'fd> Wait<'fd> {
    fn parts(self) -> (BorrowedFd<'fd>, Direction) {
        match self {
            Self::Recv(sock) => (sock, Direction::Recv),
            Self::Send(sock) => (sock, Direction::Send),
        }
    }
}

/// Waits until a descriptor is ready: any descriptor, such as stdin or a socket of std's.
///
/// A hang-up or an error counts as ready, and a regular file always is. Someone else may use up the
/// readiness before the caller acts on it, so a descriptor that is shared should be non-blocking.
/// It fails if the caller is cancelled first.
///
/// ```
/// use std::io::{Read, Write};
/// use std::os::fd::AsFd;
/// use withy::io::{Wait, wait};
///
/// withy::run(|| {
///     let (mut reader, mut writer) = std::io::pipe()?;
///     withy::spawn(move || writer.write_all(b"hi"));
///     wait(Wait::Recv(reader.as_fd()))?;
///     reader.read_exact(&mut [0; 2])
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub fn wait(what: Wait<'_>) -> io::Result<()> {
    let socks = [what.parts()];
    first_ready(&socks, &socks).map(drop)
}

/// Waits until one of several descriptors is ready, as [`wait`] does, and gives the lowest such index.
///
/// It fails with `InvalidInput` if there are none.
pub fn wait_any(any: &[Wait<'_>]) -> io::Result<usize> {
    if any.is_empty() {
        let message = "`wait_any` needs at least one descriptor to wait for";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let socks: Vec<_> = any.iter().map(|what| what.parts()).collect();
    let mut distinct = socks.clone();
    distinct.sort_by_key(|&(sock, direction)| (sock.as_raw_fd(), direction));
    distinct.dedup_by_key(|&mut (sock, direction)| (sock.as_raw_fd(), direction));
    first_ready(&socks, &distinct)
}

/// Only poll(2) decides, so that an early wake never passes for readiness: a blocking call may follow.
fn first_ready(
    socks: &[(BorrowedFd<'_>, Direction)],
    distinct: &[(BorrowedFd<'_>, Direction)],
) -> io::Result<usize> {
    cancel::spend_budget()?;
    loop {
        if let Some(index) = scheduler::poll(socks, Some(Instant::now()))? {
            return Ok(index);
        }
        Caller::with(|caller| {
            let deadline = cancel::admit_or_refuse(caller)?;
            caller.wait_as_guest(distinct, deadline)
        })?;
    }
}
