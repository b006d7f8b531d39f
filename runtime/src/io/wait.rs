//! Explicit waits, on descriptors that someone else owns.

use std::io;

use crate::engine::descriptor::{BorrowedFd, Direction, Sock, Watch};
use crate::engine::{admit_or_refuse, spend_budget};

/// Something to [`wait`] for.
#[derive(Clone, Copy, Debug)]
pub enum Wait<'fd> {
    /// A read, a receive or an accept would not block.
    Recv(BorrowedFd<'fd>),
    /// A write or a send would not block, or a connect has ended.
    Send(BorrowedFd<'fd>),
}

/// Waits until a descriptor is ready: any descriptor, such as stdin or a socket of std's.
///
/// A hang-up, an error or a [`close`](super::Green::close) counts as ready, and a regular file always
/// is. Someone else may use up the readiness before the caller acts on it, so a descriptor that is shared
/// should be non-blocking. It fails if the caller is cancelled first.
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
    spend_budget()?;
    let watch = |(index, what): (usize, &Wait<'_>)| match *what {
        Wait::Recv(descriptor) => Watch::new(Sock::of(descriptor), Direction::Recv, index),
        Wait::Send(descriptor) => Watch::new(Sock::of(descriptor), Direction::Send, index),
    };
    let all: Vec<_> = any.iter().enumerate().map(watch).collect();
    loop {
        if let Some(ready) = Watch::first_ready(&all)? {
            return Ok(ready.data);
        }
        Watch::wait(&all, admit_or_refuse()?)?;
    }
}
