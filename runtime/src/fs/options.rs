//! Opening files.

use std::path::Path;
use std::{fmt, fs, io};

use super::file::File;
use super::retry::retry;
use super::sys::{self, FileKind, Opened};
use crate::engine::file_call;
use crate::engine::spend_budget;

/// How to open a file: the twin of [`std::fs::OpenOptions`].
#[derive(Clone)]
pub struct OpenOptions {
    pub(super) inner: fs::OpenOptions,
    /// A bit for each of std's switches that is on, since std's type does not tell.
    switches: u8,
    pub(super) custom_flags: i32,
}

/// The value of `switches` if only `read` is on.
const ONLY_READ: u8 = 1;

macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident = $bit:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $name: bool) -> &mut Self {
            self.inner.$name($name);
            self.switches = if $name { self.switches | $bit } else { self.switches & !$bit };
            self
        }
    )*};
}

impl OpenOptions {
    /// Starts with every switch off.
    #[must_use]
    #[expect(clippy::new_without_default, reason = "std's has none")]
    pub fn new() -> Self {
        Self { inner: fs::OpenOptions::new(), switches: 0, custom_flags: 0 }
    }

    switches! {
        /// Whether the file can be read.
        read = ONLY_READ;
        /// Whether the file can be written.
        write = 2;
        /// Whether each write goes to the end of the file.
        append = 4;
        /// Whether to empty a file that exists.
        truncate = 8;
        /// Whether to create the file if it does not exist.
        create = 16;
        /// Whether to create the file, and fail if it exists.
        create_new = 32;
    }

    /// Opens the file at `path`. A FIFO is open once its other end is.
    pub fn open<P: AsRef<Path>>(&self, path: P) -> io::Result<File> {
        let path = path.as_ref();
        self.open_cached(path).unwrap_or_else(|| retry(|| self.open_on_pool(path)))
    }

    fn only_reads(&self) -> bool {
        self.switches == ONLY_READ && self.custom_flags == 0
    }

    /// Opens the file if that needs no storage.
    pub(super) fn open_cached(&self, path: &Path) -> Option<io::Result<File>> {
        if let Err(cancelled) = spend_budget() {
            return Some(Err(cancelled.into()));
        }
        let opened = self.only_reads().then(|| sys::open_cached(path))??;
        Some(opened.and_then(|(file, cached)| match cached {
            Some(cached) => Ok(File::new(file, Some(FileKind::Cached(cached)), true)),
            None => wait_for_fifo_writer(file),
        }))
    }

    /// Gives `None` for a FIFO that has no reader yet.
    fn open_on_pool(&self, path: &Path) -> io::Result<Option<File>> {
        let (opened, kind) = file_call(|| {
            let opened = sys::open_file(&self.inner, self.custom_flags, path)?;
            let kind =
                if let Opened::File(file) = &opened { FileKind::of(file).ok() } else { None };
            Ok((opened, kind))
        })?;
        match opened {
            Opened::File(file) => Ok(Some(File::new(file, kind, self.only_reads()))),
            Opened::FifoReader(file) => wait_for_fifo_writer(file).map(Some),
            Opened::NoFifoReader => Ok(None),
        }
    }
}

fn wait_for_fifo_writer(reader: fs::File) -> io::Result<File> {
    retry(|| Ok(sys::fifo_has_met_writer(&reader)?.then_some(())))?;
    Ok(File::new(reader, Some(FileKind::Stream), true))
}

impl fmt::Debug for OpenOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl File {
    /// Opens a file for reading.
    pub fn open<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::options().read(true).open(path)
    }

    /// Opens a file for writing. It is created if it does not exist, and emptied if it does.
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::options().write(true).create(true).truncate(true).open(path)
    }

    /// Creates a file for reading and writing, and fails if it exists.
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::options().read(true).write(true).create_new(true).open(path)
    }

    /// The same as [`OpenOptions::new`].
    #[must_use]
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }
}
