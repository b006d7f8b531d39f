//! `splice` and `sendfile`, which `std::io::copy` uses. Neither has a flag that keeps a socket from
//! blocking, so each polls first, and moves no more than there is room for.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::{io, ptr};

use libc::{EAGAIN, O_NONBLOCK, SPLICE_F_NONBLOCK, loff_t};
use withy_runtime::internal;

use super::room::Room;
use crate::descriptor::{self, Direction, Kind, check, fail};
use crate::retry::{Call, if_ready};
use crate::{cancel, pause};

pub(crate) unsafe fn splice(
    from: c_int,
    from_offset: *mut loff_t,
    to: c_int,
    to_offset: *mut loff_t,
    len: usize,
    flags: c_uint,
) -> io::Result<usize> {
    // SAFETY: the caller's arguments, with a length that is no greater.
    let splice =
        |len, flags| check(unsafe { libc::splice(from, from_offset, to, to_offset, len, flags) });
    let (Some(mut source), Some(mut sink)) =
        (End::new(from, Direction::Recv, from_offset), End::new(to, Direction::Send, to_offset))
    else {
        return splice(len, flags);
    };
    let is_refused = match (source.kind, sink.kind) {
        (Kind::Pipe, Kind::Pipe) => source.file == sink.file,
        (source, sink) => source != Kind::Pipe && sink != Kind::Pipe,
    };
    if len == 0 || is_refused {
        return splice(len, flags);
    }
    // One non-blocking pipe makes both so.
    let hurries = |end: &End| end.kind == Kind::Pipe && !end.waits;
    if flags & SPLICE_F_NONBLOCK != 0 || hurries(&source) || hurries(&sink) {
        source.waits &= source.kind != Kind::Pipe;
        sink.waits &= sink.kind != Kind::Pipe;
    }
    transfer(source, sink, len, |len| splice(len, flags))
}

pub(crate) unsafe fn sendfile(
    to: c_int,
    from: c_int,
    offset: *mut loff_t,
    len: usize,
) -> io::Result<usize> {
    // SAFETY: the caller's arguments, with a length that is no greater.
    let sendfile = |len| check(unsafe { libc::sendfile64(to, from, offset, len) });
    match (End::new(from, Direction::Recv, offset), End::new(to, Direction::Send, ptr::null())) {
        (Some(source), Some(sink)) if len > 0 && source.can_be_sent_to(&sink) => {
            transfer(source, sink, len, sendfile)
        }
        _ => sendfile(len),
    }
}

/// One of the two descriptors.
#[derive(Clone, Copy)]
struct End {
    fd: c_int,
    direction: Direction,
    kind: Kind,
    file: u64,
    /// Whether the kernel would wait for it.
    waits: bool,
}

impl End {
    /// `None` if the call must pass through: the kernel refuses it, or std's lock may be held.
    fn new(fd: c_int, direction: Direction, offset: *const loff_t) -> Option<Self> {
        let (kind, file) = descriptor::identify(fd).ok()?;
        let flags = descriptor::status_flags(fd).ok()?;
        let is_valid = descriptor::permits(flags, direction)
            && (offset.is_null() || matches!(kind, Kind::File | Kind::Device));
        let waits = kind != Kind::File && flags & O_NONBLOCK == 0;
        (is_valid && !descriptor::is_stdout_or_stderr(fd)).then_some(Self {
            fd,
            direction,
            kind,
            file,
            waits,
        })
    }

    fn can_be_sent_to(&self, sink: &Self) -> bool {
        self.kind == Kind::File || (self.kind != Kind::Pipe && sink.kind == Kind::Pipe)
    }

    fn call_with(self, other: Self) -> io::Result<Call> {
        let mut call = Call::with_partner(self.fd, self.direction, other.fd)?;
        if !self.waits {
            call.never_wait();
        }
        Ok(call)
    }

    /// Runs `call` if this end will not make it block, and otherwise gives `None`.
    fn unless_blocked<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        match self.waits {
            true => if_ready(self.fd, self.file, self.direction, || Ok(call())).ok(),
            false => Some(call()),
        }
    }
}

/// `step` moves up to the given count of bytes.
fn transfer(
    source: End,
    sink: End,
    len: usize,
    step: impl Fn(usize) -> io::Result<usize>,
) -> io::Result<usize> {
    if !source.waits && !sink.waits {
        internal::note_send(sink.fd);
        return step(len);
    }
    // The kernel looks at a pipe first, so one that may not be waited for fails the call at once.
    let ends @ [first, second] =
        if source.kind == Kind::Pipe { [source, sink] } else { [sink, source] };
    let mut calls = [first.call_with(second)?, second.call_with(first)?];
    // The kernel stops by itself when a pipe is full.
    let room = sink.waits.then(|| Room::of(sink.fd)).flatten();
    if pause::is_turn_over(|| source.waits) {
        calls[0].end_turn()?;
    }
    let (mut done, part) = (0, Cell::new(len));
    loop {
        let step = || {
            internal::note_send(sink.fd);
            part.set(room.as_ref().map_or(len, Room::now).min(len - done));
            step(part.get())
        };
        let moved = match step_when_ready(ends, &mut calls, step) {
            Err(error) if done == 0 => return Err(error),
            // As in `Call::move_all`.
            result if descriptor::has_broken(&result) => return result,
            result => result.unwrap_or(0),
        };
        if moved == 0 && done == 0 && source.kind == Kind::Socket {
            cancel::fail_if_severed(source.fd)?;
        }
        done += moved;
        // A blocking socket takes all that the source has now, and keeps an error for the next call.
        let is_drained = moved < part.get() || !descriptor::is_ready(source.fd, Direction::Recv);
        if done == len || room.is_none() || is_drained || descriptor::has_error(sink.fd) {
            return Ok(done);
        }
    }
}

/// Waits for each end in turn, until both are ready at once.
fn step_when_ready(
    [first, second]: [End; 2],
    [first_call, second_call]: &mut [Call; 2],
    step: impl Fn() -> io::Result<usize>,
) -> io::Result<usize> {
    let mut pauses = pause::PAUSES;
    loop {
        if first.waits || first.kind == Kind::Pipe {
            let poll = || {
                if descriptor::is_ready(first.fd, first.direction) { Ok(()) } else { fail(EAGAIN) }
            };
            first_call.retry(poll)?;
        }
        let outcome =
            second_call.retry(|| match first.unless_blocked(|| second.unless_blocked(&step)) {
                Some(None) => fail(EAGAIN),
                outcome => Ok(outcome.flatten()),
            })?;
        match outcome {
            Some(result) => return result,
            // Another task got to the first end meanwhile.
            None => first_call.back_off(&mut pauses)?,
        }
    }
}
