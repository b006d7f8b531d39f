//! What opening a file finds.
#![cfg_attr(windows, allow(dead_code, reason = "every file counts as storage there"))]

use std::fs::File;

use super::page_cache::CachedFile;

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

/// The outcome of `open_file`.
pub(crate) enum Opened {
    File(File),
    /// A FIFO's reading end. An `open` would not return before `fifo_has_met_writer`.
    FifoReader(File),
    /// A FIFO cannot be opened for writing yet.
    NoFifoReader,
}
