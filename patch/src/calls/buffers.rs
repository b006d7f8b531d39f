//! Lists of buffers, and what is left of one after a partial transfer.

use std::{mem, slice};

use libc::{iovec, msghdr};

/// Views a C array, whose pointer may be null if it is empty.
///
/// # Safety
///
/// `first` points to `count` items that stay unchanged for `'a`.
pub(super) unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

/// # Safety
///
/// The kernel has accepted `message`, and its buffer list stays unchanged for `'a`.
pub(super) unsafe fn of_message<'a>(message: *const msghdr) -> &'a [iovec] {
    // SAFETY: the caller's promise.
    unsafe { array((*message).msg_iov, (*message).msg_iovlen) }
}

/// A message of these buffers alone.
pub(super) fn message(buffers: &[iovec]) -> msghdr {
    // SAFETY: zeros are a valid `msghdr`.
    let empty = unsafe { mem::zeroed() };
    msghdr { msg_iov: buffers.as_ptr().cast_mut(), msg_iovlen: buffers.len(), ..empty }
}

pub(super) fn total(buffers: &[iovec]) -> usize {
    buffers.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.iov_len))
}

/// Up to `limit` bytes, after the first `skip`.
pub(super) fn part(buffers: &[iovec], mut skip: usize, mut limit: usize) -> Vec<iovec> {
    let cut = |buffer: &iovec| {
        let start = skip.min(buffer.iov_len);
        let iov_len = limit.min(buffer.iov_len - start);
        (skip, limit) = (skip - start, limit - iov_len);
        (iov_len > 0).then(|| iovec { iov_base: buffer.iov_base.wrapping_add(start), iov_len })
    };
    buffers.iter().filter_map(cut).collect()
}
