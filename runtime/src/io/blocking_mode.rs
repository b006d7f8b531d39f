//! Reading and writing a descriptor whose mode must stay as it is, since other processes share it:
//! a standard stream, or a FIFO or a terminal that was opened as a file.
//!
//! A transfer is first tried with a flag against blocking, where the system has one. Otherwise the
//! caller waits for readiness, which can be cancelled, and only then makes the ordinary call. That
//! runs on the pool, since it still blocks on a disk, or if another process has used up the readiness.

use std::io;

use super::sys::{self, Stream};
use super::wait::{Wait, wait};
use crate::engine::descriptor::{BorrowedFd, Direction};
use crate::engine::file_call;
use crate::engine::spend_budget;

pub(crate) fn read(stream: &impl Stream, buf: &mut [u8]) -> io::Result<usize> {
    let stream = sys::borrow_stream(stream);
    let is_empty = buf.is_empty();
    match attempt(
        |way| sys::stream_to_wait_for(stream, way),
        Direction::Recv,
        is_empty,
        || sys::try_read_stream(stream, buf),
    )? {
        Some(count) => Ok(count),
        None => file_call(|| sys::read_stream(stream, buf)),
    }
}

pub(crate) fn write(stream: &impl Stream, buf: &[u8]) -> io::Result<usize> {
    let stream = sys::borrow_stream(stream);
    match attempt(
        |way| sys::stream_to_wait_for(stream, way),
        Direction::Send,
        buf.is_empty(),
        || sys::try_write_stream(stream, buf),
    )? {
        Some(count) => Ok(count),
        None => file_call(|| sys::write_stream(stream, buf)),
    }
}

/// Gives the count that `try_transfer` has moved, or `None` when it is time for the ordinary call.
fn attempt<'a>(
    to_wait_for: impl FnOnce(Direction) -> Option<BorrowedFd<'a>>,
    direction: Direction,
    is_empty: bool,
    mut try_transfer: impl FnMut() -> Option<usize>,
) -> io::Result<Option<usize>> {
    spend_budget()?;
    let moved = try_transfer();
    if moved.is_some() || is_empty {
        return Ok(moved);
    }
    let Some(stream) = to_wait_for(direction) else { return Ok(None) };
    wait(if direction == Direction::Recv { Wait::Recv(stream) } else { Wait::Send(stream) })?;
    Ok(try_transfer())
}

/// Formats first and then writes, so that a line costs one call and not one for each of its parts.
pub(crate) fn write_fmt(to: &mut impl io::Write, text: std::fmt::Arguments<'_>) -> io::Result<()> {
    let mut bytes = Vec::new();
    io::Write::write_fmt(&mut bytes, text)?;
    to.write_all(&bytes)
}
