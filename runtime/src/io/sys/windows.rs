//! Reading and writing a stream on Windows. These calls may block, and nothing here can be polled.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::mem::ManuallyDrop;
pub(crate) use std::os::windows::io::AsHandle as Stream;
use std::os::windows::io::{AsRawHandle, BorrowedHandle, BorrowedSocket, FromRawHandle};

use windows_sys::Win32::Foundation::ERROR_INVALID_HANDLE;

use crate::engine::descriptor::Direction;

pub(crate) const CAN_POLL_STREAMS: bool = false;

pub(crate) fn borrow_stream(stream: &impl Stream) -> BorrowedHandle<'_> {
    stream.as_handle()
}

macro_rules! impl_as_stream {
    ($type:ty, $field:tt) => {
        impl std::os::windows::io::AsHandle for $type {
            fn as_handle(&self) -> std::os::windows::io::BorrowedHandle<'_> {
                self.$field.as_handle()
            }
        }

        impl std::os::windows::io::AsRawHandle for $type {
            fn as_raw_handle(&self) -> std::os::windows::io::RawHandle {
                self.$field.as_raw_handle()
            }
        }
    };
}
pub(crate) use impl_as_stream;

pub(crate) fn stream_to_wait_for(
    _: BorrowedHandle<'_>,
    _: Direction,
) -> Option<BorrowedSocket<'_>> {
    None
}

pub(crate) fn is_bad_descriptor(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_INVALID_HANDLE as i32)
}

fn with_file<T>(stream: BorrowedHandle<'_>, call: impl FnOnce(&File) -> T) -> T {
    // SAFETY: the handle is open for this call, and is never closed through this.
    call(&ManuallyDrop::new(unsafe { File::from_raw_handle(stream.as_raw_handle()) }))
}

pub(crate) fn read_stream(stream: BorrowedHandle<'_>, buf: &mut [u8]) -> io::Result<usize> {
    with_file(stream, |mut file| file.read(buf))
}

/// A console takes UTF-16, to which std's standard streams convert.
pub(crate) fn write_stream(stream: BorrowedHandle<'_>, buf: &[u8]) -> io::Result<usize> {
    if !stream.is_terminal() {
        with_file(stream, |mut file| file.write(buf))
    } else if stream.as_raw_handle() == io::stderr().as_raw_handle() {
        io::stderr().write(buf)
    } else {
        let mut stdout = io::stdout().lock();
        stdout.write(buf).inspect(|_| _ = stdout.flush())
    }
}
