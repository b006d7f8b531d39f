//! The twins of the functions of [`std::os::windows::fs`].
//!
//! That module's `FileExt` is implemented for [`File`], so import it from std as before. The methods of
//! its `OpenOptionsExt` are [`OpenOptions`]' own.

use std::io;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, RawHandle};
use std::os::windows::io::{FromRawHandle, IntoRawHandle, OwnedHandle};
use std::path::Path;

use super::file::File;
use super::options::OpenOptions;
use super::paths::on_pool;
use crate::engine::file_call;

on_pool! { std::os::windows::fs:
    /// Creates a symbolic link at `link`, which points to the file `original`.
    fn symlink_file(original: P, link: Q) -> ();
    /// Creates a symbolic link at `link`, which points to the directory `original`.
    fn symlink_dir(original: P, link: Q) -> ();
}

/// Unlike their kin on Unix, these move the position.
impl FileExt for File {
    fn seek_read(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let _position = self.locks.position.lock();
        self.read_stored(buf, Some(offset))
    }

    fn seek_write(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        let _position = self.locks.position.lock();
        file_call(|| self.std().seek_write(buf, offset))
    }
}

/// In some releases std's trait has unstable methods, and cannot be implemented outside std.
macro_rules! options {
    ($($name:ident),*) => {
        impl OpenOptions {$(
            #[doc = concat!("As [`OpenOptionsExt::", stringify!($name), "`].")]
            pub fn $name(&mut self, value: u32) -> &mut Self {
                self.inner.$name(value);
                self
            }
        )*}
    };
}
options!(access_mode, share_mode, custom_flags, attributes, security_qos_flags);

impl AsHandle for File {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.std().as_handle()
    }
}

impl AsRawHandle for File {
    fn as_raw_handle(&self) -> RawHandle {
        self.std().as_raw_handle()
    }
}

impl IntoRawHandle for File {
    fn into_raw_handle(self) -> RawHandle {
        self.into_std().into_raw_handle()
    }
}

#[allow(unsafe_code)]
impl FromRawHandle for File {
    unsafe fn from_raw_handle(handle: RawHandle) -> Self {
        // SAFETY: the caller promises the same.
        Self::from_std(unsafe { std::fs::File::from_raw_handle(handle) })
    }
}

impl From<OwnedHandle> for File {
    fn from(handle: OwnedHandle) -> Self {
        Self::from_std(handle.into())
    }
}

impl From<File> for OwnedHandle {
    fn from(file: File) -> Self {
        file.into_std().into()
    }
}
