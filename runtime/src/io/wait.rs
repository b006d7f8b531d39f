//! Explicit waits, on descriptors that someone else owns.

use std::io;
use std::time::Duration;

use crate::engine::driver::Registration;
use crate::engine::sys::{self, BorrowedFd, Direction, Sock};
use crate::engine::wait as waits;

/// Something to [`wait`] for.
#[derive(Clone, Copy, Debug)]
pub enum Wait<'fd> {
    /// A read, a receive or an accept would not block.
    Recv(BorrowedFd<'fd>),
    /// A write or a send would not block, or a connect has ended.
    Send(BorrowedFd<'fd>),
}

impl Wait<'_> {
    pub(crate) fn parts(self) -> (Sock, Direction) {
        match self {
            Self::Recv(sock) => (Sock::of(sock), Direction::Recv),
            Self::Send(sock) => (Sock::of(sock), Direction::Send),
        }
    }
}

/// Waits until a descriptor is ready: any descriptor, such as stdin or a socket of std's.
///
/// A hang-up, an error or a [`close`](super::Green::close) counts as ready, and a regular file always is. Someone else may use up the
/// readiness before the caller acts on it, so a descriptor that is shared should be non-blocking.
/// It fails if the caller is cancelled first.
///
/// On Windows only sockets can be waited for.
///
/// ```
/// # #[cfg(unix)] {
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
/// # }
/// # std::io::Result::Ok(())
/// ```
pub fn wait(what: Wait<'_>) -> io::Result<()> {
    wait_any(&[what]).map(drop)
}

/// Waits until one of several descriptors is ready, as [`wait`] does, and gives the lowest such index.
///
/// It fails with `InvalidInput` if there are none.
pub fn wait_any(any: &[Wait<'_>]) -> io::Result<usize> {
    if any.is_empty() {
        let message = "`wait_any` needs at least one descriptor to wait for";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    waits::spend_budget()?;
    // Only poll(2) decides, so that an early wake never passes for readiness: a blocking call may follow.
    let first_ready = || sys::poll(any.iter().map(|what| what.parts()), Some(Duration::ZERO));
    if let Some(index) = first_ready()? {
        return Ok(index);
    }
    let registrations: Vec<_> = any.iter().map(|what| Registration::new(what.parts().0)).collect();
    let all: Vec<_> =
        registrations.iter().zip(any).map(|(it, what)| (it, what.parts().1)).collect();
    loop {
        waits::wait_for_any(&all, waits::admit_or_refuse()?)?;
        let closed = registrations.iter().position(Registration::is_closed);
        if let Some(index) = first_ready()?.into_iter().chain(closed).min() {
            return Ok(index);
        }
    }
}
