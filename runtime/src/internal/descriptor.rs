//! Waiting for a descriptor by its number, and closing one that others wait for.
#![allow(unsafe_code)]

use std::io;
use std::time::Instant;

use crate::base::earlier;
use crate::driver::{self, Registration};
use crate::sys::{Direction, RawFd, Sock};
use crate::wait;

/// Enters `fd` in the table of descriptors.
///
/// # Safety
///
/// It must not be negative, and should be closed only through [`closing`] while the result lives.
#[inline]
pub unsafe fn register(fd: RawFd) -> Registration {
    Registration::new(Sock(fd as u32))
}

/// Ends the waits for `fd`, and then calls `close`, which closes or replaces it. With no registration
/// it neither locks nor allocates.
#[inline]
pub fn closing<T>(fd: RawFd, close: impl FnOnce() -> T) -> T {
    driver::closing(Sock(fd as u32), close)
}

/// Waits once: until the descriptor may be ready, or is closed, or the caller is cancelled, or
/// `deadline`. It may return early, and fails only if the poller refuses the descriptor.
pub fn wait_for_one(
    it: &Registration,
    direction: Direction,
    deadline: Option<Instant>,
) -> io::Result<()> {
    wait_for_any(&[(it, direction)], deadline)
}

/// The same, for several.
pub fn wait_for_any(
    any: &[(&Registration, Direction)],
    deadline: Option<Instant>,
) -> io::Result<()> {
    wait::admit().map_or(Ok(()), |limit| wait::wait_for_any(any, earlier(limit, deadline)))
}
