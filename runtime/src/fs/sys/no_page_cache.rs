//! What stands in for `page_cache` where no file call is sure not to block: each one refuses.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

#[derive(Clone, Copy)]
pub(crate) struct CachedFile {
    pub(crate) len: u64,
}

impl CachedFile {
    pub(crate) fn read(self, _: &File, _: &mut [u8], _: Option<u64>) -> Option<usize> {
        None
    }

    pub(crate) fn is_deleted(self, _: &File) -> bool {
        false
    }
}

#[cfg(unix)]
pub(super) fn examine(_: &File) -> Option<CachedFile> {
    None
}

pub(crate) fn examine_mount(_: &Path) {}

pub(crate) fn open_cached(_: &Path) -> Option<io::Result<(File, Option<CachedFile>)>> {
    None
}

pub(crate) fn metadata_cached(_: &Path, _: bool) -> Option<io::Result<Metadata>> {
    None
}

/// So a FIFO is opened by the ordinary call, which waits for the other end.
#[cfg(unix)]
pub(super) const CAN_PROBE_FIFOS: bool = false;

pub(crate) fn fifo_has_met_writer(_: &File) -> io::Result<bool> {
    Ok(true)
}
