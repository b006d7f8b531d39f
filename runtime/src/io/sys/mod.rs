//! The system calls on standard streams, FIFOs and terminals. `unix` says what each does.
#![allow(unsafe_code)]

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

/// Only Linux has a flag that keeps one call from blocking.
#[cfg(any(not(target_os = "linux"), withy_portable))]
mod no_wait {
    pub(crate) fn try_read_stream(_: impl Sized, _: &mut [u8]) -> Option<usize> {
        None
    }

    pub(crate) fn try_write_stream(_: impl Sized, _: &[u8]) -> Option<usize> {
        None
    }
}

pub(super) use self::no_wait::{try_read_stream, try_write_stream};
#[cfg(all(target_os = "linux", not(withy_portable)))]
use self::unix::no_wait;
#[cfg(unix)]
pub(crate) use self::unix::*;
#[cfg(windows)]
pub(crate) use self::windows::*;
