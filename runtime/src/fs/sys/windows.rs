//! Opening and reading files on Windows, where every file counts as storage. These calls may block.

use std::fs::{File, FileType, OpenOptions};
use std::io::{self, Read};
use std::os::windows::fs::FileExt;
use std::path::Path;

use super::kind::{FileKind, Opened};

impl FileKind {
    pub(crate) fn of(_: &File) -> io::Result<Self> {
        Ok(Self::Storage)
    }
}

pub(crate) fn is_stream(_: FileType) -> bool {
    false
}

pub(crate) fn open_file(options: &OpenOptions, _flags: i32, path: &Path) -> io::Result<Opened> {
    options.open(path).map(Opened::File)
}

pub(crate) fn read_file(mut file: &File, buf: &mut [u8], offset: Option<u64>) -> io::Result<usize> {
    match offset {
        Some(offset) => file.seek_read(buf, offset),
        None => file.read(buf),
    }
}
