//! The waits inside std's `Command` that must not fail, since std would panic.
//!
//! | std | Is known by | At a cancel |
//! |---|---|---|
//! | `output` and `wait_with_output`, with two pipes | An endless `poll` of two pipes that a child writes to | Both pipes end at once, and the wait for the child that follows fails. |
//! | The same, with one pipe | `read_to_end` on such a pipe | The wait goes on. Any code may read so, and must not take a part for the whole. |
//! | A `spawn` that forks | A read of the child's report, from a sequenced-packet socket | The wait goes on, until the `exec`. |
//!
//! What is known of a pipe is kept in bits of its mode that mean nothing for a pipe. Both ends share those, also
//! across a fork.

use std::cell::Cell;
use std::ffi::{c_int, c_short};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use libc::mode_t;
use withy_runtime::internal::Direction;
use withy_runtime::{shield, task_local};

use crate::descriptor::{self, fail, option};

/// The pipe is a child's stdout or stderr.
const FROM_CHILD: mode_t = libc::S_ISVTX;
/// It is being read to its end.
const READ_TO_END: mode_t = libc::S_IXUSR;

/// `read_to_end` begins with a read of this many bytes.
const PROBE_LEN: usize = 32;
/// A child whose `exec` has failed reports that in this many bytes.
pub(crate) const REPORT_LEN: usize = 8;

/// How the task's next wait for a child differs.
#[derive(Clone, Copy)]
enum NextReap {
    /// Its output was cut short, so the wait fails with this code.
    Fails(c_int),
    /// Its `exec` has failed, so it is about to exit.
    Finishes,
}

task_local! {
    static NEXT_REAP: Cell<Option<NextReap>> = Cell::new(None);
}

/// Notes that `old` is about to become `new` in a child. It is safe after a fork.
pub(crate) fn note_redirection(old: RawFd, new: RawFd) {
    if descriptor::is_stdout_or_stderr(new) {
        // A named pipe has a mode that matters.
        pipe_mode(old)
            .filter(|_| descriptor::is_anonymous_pipe(old))
            .inspect(|mode| mark(old, mode | FROM_CHILD));
    }
}

/// Notes a read of `len` bytes from what may be a pipe.
pub(crate) fn note_read(fd: RawFd, len: usize) {
    if len == PROBE_LEN && has_marks(fd, FROM_CHILD) {
        pipe_mode(fd).inspect(|mode| mark(fd, mode | READ_TO_END));
    }
}

pub(crate) fn is_read_to_end(fd: RawFd) -> bool {
    has_marks(fd, FROM_CHILD | READ_TO_END)
}

pub(crate) fn carries_reports(fd: RawFd) -> bool {
    option(fd, libc::SO_TYPE) == Some(libc::SOCK_SEQPACKET)
        && option(fd, libc::SO_DOMAIN) == Some(libc::AF_UNIX)
        && descriptor::is_own_pair(fd)
}

/// Notes that `bytes` have been received, which may be a child's report.
pub(crate) fn note_report(fd: RawFd, bytes: &[u8; REPORT_LEN]) {
    if bytes.ends_with(b"NOEX") && carries_reports(fd) {
        NEXT_REAP.with(|next| next.set(Some(NextReap::Finishes)));
    }
}

/// For an endless `poll` that a cancel would fail with `code`. If it waits for a child's two pipes, this
/// replaces them with empty files and gives true.
pub(crate) fn end_output(interests: &[(RawFd, c_short)], code: c_int) -> bool {
    let is_output = |&(fd, events): &_| {
        // std makes both non-blocking. A library's own loop may never wait for the child.
        events == libc::POLLIN
            && has_marks(fd, FROM_CHILD)
            && !descriptor::blocks(fd, Direction::Recv)
    };
    if interests.len() != 2 || !interests.iter().all(is_output) {
        return false;
    }
    let Ok(empty) = File::open("/dev/null") else { return false };
    for &(fd, _) in interests {
        // SAFETY: the number stays open, and its owner's.
        unsafe { libc::dup3(empty.as_raw_fd(), fd, libc::O_CLOEXEC) };
    }
    NEXT_REAP.with(|next| next.set(Some(NextReap::Fails(code))));
    true
}

/// Runs a wait for a child, as what came before it requires.
pub(crate) fn reap<T>(wait: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    match NEXT_REAP.with(Cell::take) {
        Some(NextReap::Fails(code)) if withy_runtime::is_cancelled() => fail(code),
        Some(NextReap::Finishes) => shield(wait),
        _ => wait(),
    }
}

fn has_marks(fd: RawFd, marks: mode_t) -> bool {
    pipe_mode(fd).is_some_and(|mode| mode & marks == marks) && descriptor::is_anonymous_pipe(fd)
}

fn pipe_mode(fd: RawFd) -> Option<mode_t> {
    let mode = descriptor::status(fd).ok()?.st_mode;
    (mode & libc::S_IFMT == libc::S_IFIFO).then_some(mode & !libc::S_IFMT)
}

fn mark(fd: RawFd, mode: mode_t) {
    // SAFETY: no memory is passed.
    unsafe { libc::fchmod(fd, mode) };
}
