//! Opening, reading and writing files. These calls may block, unless they say otherwise.

use std::fs::{File, OpenOptions};
use std::io;
pub(crate) use std::os::fd::AsFd as Stream;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::page_cache;
use crate::engine::sys::file_kind::{FileKind, Opened};
use crate::engine::sys::readiness::Direction;

/// Whether a pipe or a terminal can be waited for.
pub(crate) const CAN_POLL_STREAMS: bool = true;

impl FileKind {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        Ok(if is_stream(file.metadata()?.file_type()) {
            Self::Stream
        } else {
            page_cache::examine(file).map_or(Self::Storage, Self::Cached)
        })
    }
}

pub(crate) fn is_stream(kind: std::fs::FileType) -> bool {
    kind.is_fifo() || kind.is_socket() || kind.is_char_device()
}

fn is_fifo(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.file_type().is_fifo())
}

/// Opens a file, but does not wait for the other end of a FIFO. `flags` are `options`' custom flags.
pub(crate) fn open_file(options: &OpenOptions, flags: i32, path: &Path) -> io::Result<Opened> {
    if flags & libc::O_NONBLOCK != 0 || !page_cache::CAN_PROBE_FIFOS || !is_fifo(path) {
        return options.open(path).map(Opened::File);
    }
    let file = match options.clone().custom_flags(flags | libc::O_NONBLOCK).open(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => {
            return Ok(Opened::NoFifoReader);
        }
        opened => opened?,
    };
    let flags = rustix::fs::fcntl_getfl(&file)?;
    // `O_PATH` drops the flag, and opens no end of the FIFO.
    if !flags.contains(OFlags::NONBLOCK) {
        return Ok(Opened::File(file));
    }
    rustix::fs::fcntl_setfl(&file, flags - OFlags::NONBLOCK)?;
    let only_reads = flags & OFlags::ACCMODE == OFlags::RDONLY;
    Ok(if only_reads { Opened::FifoReader(file) } else { Opened::File(file) })
}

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

/// Reads at `offset`, or else at the file's position.
pub(crate) fn read_file(mut file: &File, buf: &mut [u8], offset: Option<u64>) -> io::Result<usize> {
    match offset {
        Some(offset) => file.read_at(buf, offset),
        None => io::Read::read(&mut file, buf),
    }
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
