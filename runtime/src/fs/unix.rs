//! The twins of the functions of [`std::os::unix::fs`].
//!
//! That module's traits, such as `FileExt` and `OpenOptionsExt`, are implemented for withy's types, so
//! import them from std as before.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, DirEntryExt, FileExt, OpenOptionsExt};
use std::path::Path;

use super::dir::{DirBuilder, DirEntry};
use super::file::File;
use super::options::OpenOptions;
use super::paths::on_pool;
use crate::engine::file_call;

on_pool! { std::os::unix::fs:
    /// Changes the owner and the group of a file. `None` leaves one as it is.
    fn chown(dir: P; uid: Option<u32>, gid: Option<u32>) -> ();
    /// As [`chown`], but a symbolic link is changed itself.
    fn lchown(dir: P; uid: Option<u32>, gid: Option<u32>) -> ();
    /// Changes the root directory of the process.
    fn chroot(dir: P) -> ();
    /// Creates a symbolic link at `link`, which points to `original`.
    fn symlink(original: P, link: Q) -> ();
}

/// As [`chown`], for an open file.
pub fn fchown<F: AsFd>(fd: F, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
    let fd = fd.as_fd();
    file_call(|| std::os::unix::fs::fchown(fd, uid, gid))
}

impl FileExt for File {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.read_stored(buf, Some(offset))
    }

    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        file_call(|| self.std().write_at(buf, offset))
    }
}

impl OpenOptionsExt for OpenOptions {
    fn mode(&mut self, mode: u32) -> &mut Self {
        self.inner.mode(mode);
        self
    }

    fn custom_flags(&mut self, flags: i32) -> &mut Self {
        self.inner.custom_flags(flags);
        self.custom_flags = flags;
        self
    }
}

impl DirBuilderExt for DirBuilder {
    fn mode(&mut self, mode: u32) -> &mut Self {
        self.0.mode(mode);
        self
    }
}

impl DirEntryExt for DirEntry {
    fn ino(&self) -> u64 {
        self.inner.ino()
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.std().as_fd()
    }
}

impl AsRawFd for File {
    fn as_raw_fd(&self) -> RawFd {
        self.std().as_raw_fd()
    }
}

impl IntoRawFd for File {
    fn into_raw_fd(self) -> RawFd {
        self.into_std().into_raw_fd()
    }
}

#[allow(unsafe_code)]
impl FromRawFd for File {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: the caller promises the same.
        Self::from_std(unsafe { std::fs::File::from_raw_fd(fd) })
    }
}

impl From<OwnedFd> for File {
    fn from(fd: OwnedFd) -> Self {
        Self::from_std(fd.into())
    }
}

impl From<File> for OwnedFd {
    fn from(file: File) -> Self {
        file.into_std().into()
    }
}
