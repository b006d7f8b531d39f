//! Opening, reading and writing files. These calls may block, unless they say otherwise.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::page_cache::{self, CachedFile};
use crate::sys::readiness::Direction;

/// How the calls on an open file behave.
#[derive(Clone, Copy)]
pub(crate) enum FileKind {
    /// A regular file whose cached data and attributes the kernel gives without blocking.
    Cached(CachedFile),
    /// Any call may block on a disk or a file server, but none on another process.
    Storage,
    /// A FIFO, a socket or a character device. A call may wait for ever, and the file can be polled.
    Stream,
}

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

/// The outcome of [`open_file`].
pub(crate) enum Opened {
    File(File),
    /// A FIFO's reading end. An `open` would not return before [`page_cache::fifo_has_met_writer`].
    FifoReader(File),
    /// A FIFO cannot be opened for writing yet.
    NoFifoReader,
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

/// Whether a transfer would wait for readiness, and not fail at once. This does not block.
pub(crate) fn transfer_would_wait(file: impl AsFd, direction: Direction) -> bool {
    let opposite = if direction == Direction::Recv { OFlags::WRONLY } else { OFlags::RDONLY };
    rustix::fs::fcntl_getfl(file)
        .is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK) && flags & OFlags::ACCMODE != opposite)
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
