//! Opening and reading files on Unix. These calls may block.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::kind::{FileKind, Opened};
use super::page_cache;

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

/// Reads at `offset`, or else at the file's position.
pub(crate) fn read_file(mut file: &File, buf: &mut [u8], offset: Option<u64>) -> io::Result<usize> {
    match offset {
        Some(offset) => file.read_at(buf, offset),
        None => io::Read::read(&mut file, buf),
    }
}
