//! Reading and writing a stream on Unix. These calls may block, unless they say otherwise.

use std::io;
pub(crate) use std::os::fd::AsFd as Stream;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use crate::engine::descriptor::Direction;

/// Whether a pipe or a terminal can be waited for.
pub(crate) const CAN_POLL_STREAMS: bool = true;

/// A [`Stream`] in the form that the transfers here take, on any thread.
pub(crate) fn borrow_stream(stream: &impl Stream) -> BorrowedFd<'_> {
    stream.as_fd()
}

/// Implements std's traits for lending a standard stream, by way of std's handle in `$field`.
macro_rules! impl_as_stream {
    ($type:ty, $field:tt) => {
        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.$field.as_fd()
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.$field.as_raw_fd()
            }
        }
    };
}
pub(crate) use impl_as_stream;

/// What to poll, if a transfer would wait for readiness and not fail at once. This does not block.
pub(crate) fn stream_to_wait_for(
    file: BorrowedFd<'_>,
    direction: Direction,
) -> Option<BorrowedFd<'_>> {
    let opposite = if direction == Direction::Recv { OFlags::WRONLY } else { OFlags::RDONLY };
    rustix::fs::fcntl_getfl(file)
        .is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK) && flags & OFlags::ACCMODE != opposite)
        .then_some(file)
}

/// Whether the descriptor is not open, or not in that direction.
pub(crate) fn is_bad_descriptor(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::BADF)
}

pub(crate) fn read_stream(stream: impl AsFd, buf: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::io::read(stream, buf)?)
}

/// Writes no more to a pipe than it is sure to take once it has polled as writable.
pub(crate) fn write_stream(stream: impl AsFd, buf: &[u8]) -> io::Result<usize> {
    let is_pipe = |it: rustix::fs::Stat| FileType::from_raw_mode(it.st_mode) == FileType::Fifo;
    let too_long = buf.len() > libc::PIPE_BUF && rustix::fs::fstat(&stream).is_ok_and(is_pipe);
    Ok(rustix::io::write(&stream, if too_long { &buf[..libc::PIPE_BUF] } else { buf })?)
}

/// Transfers with a pipe or a socket that never block, whatever its mode. `None` is a refusal.
#[cfg(all(target_os = "linux", not(withy_portable)))]
pub(super) mod no_wait {
    use std::io::{IoSlice, IoSliceMut};
    use std::os::fd::AsFd;

    use rustix::io::{ReadWriteFlags, preadv2, pwritev2};

    /// The offset that stands for the stream's own position.
    const AT_POSITION: u64 = u64::MAX;

    pub(crate) fn try_read_stream(stream: impl AsFd, buf: &mut [u8]) -> Option<usize> {
        let read =
            preadv2(stream, &mut [IoSliceMut::new(buf)], AT_POSITION, ReadWriteFlags::NOWAIT);
        // Linux 5.9 and 5.10 can give a false end of file, so the ordinary call confirms one.
        read.ok().filter(|count| *count > 0)
    }

    pub(crate) fn try_write_stream(stream: impl AsFd, buf: &[u8]) -> Option<usize> {
        pwritev2(stream, &[IoSlice::new(buf)], AT_POSITION, ReadWriteFlags::NOWAIT).ok()
    }
}
