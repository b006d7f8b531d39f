//! Listing and creating directories.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::{self, FileType, Metadata};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::engine::file_call;

/// How many entries one trip to the pool fetches.
const BATCH: usize = 128;

/// Lists a directory, as [`std::fs::read_dir`] does.
pub fn read_dir<P: AsRef<Path>>(path: P) -> io::Result<ReadDir> {
    let path = path.as_ref();
    file_call(|| {
        let mut entries = ReadDir { rest: Some(fs::read_dir(path)?), fetched: VecDeque::new() };
        entries.fetch();
        Ok(entries)
    })
}

/// The entries of a directory, from [`read_dir`]. After an error for a cancel it can go on, and has
/// skipped nothing.
#[derive(Debug)]
pub struct ReadDir {
    fetched: VecDeque<io::Result<DirEntry>>,
    /// `None` once it has ended.
    rest: Option<fs::ReadDir>,
}

impl ReadDir {
    /// This blocks.
    fn fetch(&mut self) {
        let with_type = |inner: fs::DirEntry| DirEntry { file_type: inner.file_type().ok(), inner };
        let batch = self.rest.iter_mut().flatten().take(BATCH);
        self.fetched.extend(batch.map(|entry| entry.map(with_type)));
        if self.fetched.len() < BATCH {
            self.rest = None;
        }
    }
}

impl Iterator for ReadDir {
    type Item = io::Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.fetched.is_empty() && self.rest.is_some() {
            let fetch = || {
                self.fetch();
                Ok(())
            };
            if let Err(cancelled) = file_call(fetch) {
                return Some(Err(cancelled));
            }
        }
        self.fetched.pop_front()
    }
}

/// An entry of a directory: the twin of [`std::fs::DirEntry`].
pub struct DirEntry {
    pub(super) inner: fs::DirEntry,
    /// Fetched with the entry, since on some file systems it takes a call of its own.
    file_type: Option<FileType>,
}

impl DirEntry {
    /// The path that was given to [`read_dir`], joined with the entry's name.
    #[must_use]
    pub fn path(&self) -> PathBuf {
        self.inner.path()
    }

    /// The entry's attributes. A symbolic link is not followed.
    pub fn metadata(&self) -> io::Result<Metadata> {
        file_call(|| self.inner.metadata())
    }

    /// The entry's type. A symbolic link is not followed.
    pub fn file_type(&self) -> io::Result<FileType> {
        self.file_type.map_or_else(|| file_call(|| self.inner.file_type()), Ok)
    }

    /// The entry's name.
    #[must_use]
    pub fn file_name(&self) -> OsString {
        self.inner.file_name()
    }
}

impl fmt::Debug for DirEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

/// How to create directories: the twin of [`std::fs::DirBuilder`].
pub struct DirBuilder(pub(super) fs::DirBuilder);

impl DirBuilder {
    /// Starts with the default mode, and not recursive.
    #[must_use]
    #[expect(clippy::new_without_default, reason = "std's has none")]
    pub fn new() -> Self {
        Self(fs::DirBuilder::new())
    }

    /// Whether to create missing parents too, and to accept a directory that exists.
    pub fn recursive(&mut self, recursive: bool) -> &mut Self {
        self.0.recursive(recursive);
        self
    }

    /// Creates the directory.
    pub fn create<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        let path = path.as_ref();
        file_call(|| self.0.create(path))
    }
}

impl fmt::Debug for DirBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
