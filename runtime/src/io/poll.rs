//! A `Green`'s calls for futures: where a call would wait, it leaves that to the `block_on` around it.
//!
//! They never switch tasks, because protocol crates poll while they hold std's locks; an `op` may, after
//! `let_polls_batch`. Timeouts and the non-blocking flag belong to the calls that wait, and have no effect.

use std::io::{self, ErrorKind};
use std::task::{Context, Poll};

use super::green::{Green, closed};
use crate::engine::sys::{AsFd, Direction};
use crate::engine::wait;
use crate::engine::worker::current;
use crate::future::reactor::Reactor;

/// [`Green::read_with`], for a future. It panics outside `block_on`.
#[inline]
pub fn poll_read<T: AsFd>(
    green: &Green<T>,
    context: &mut Context<'_>,
    len: usize,
    mut op: impl FnMut(&T) -> io::Result<usize>,
) -> Poll<io::Result<usize>> {
    let (sock, short_reads) = (green.registration.sock, &green.short_reads);
    let wait_first = len > 0 && short_reads.is_drained(sock);
    short_reads.note_read(false);
    poll(green, context, Direction::Recv, wait_first, |inner| {
        let result = op(inner);
        let is_short = matches!(result, Ok(read) if 0 < read && read < len);
        let would_block = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if (is_short || would_block) && short_reads.is_trusted() {
            current::note_empty(sock);
        }
        short_reads.note_read(is_short);
        result
    })
}

/// [`Green::send_with`], for a future. It panics outside `block_on`.
#[inline]
pub fn poll_send<T: AsFd, R>(
    green: &Green<T>,
    context: &mut Context<'_>,
    op: impl FnMut(&T) -> io::Result<R>,
) -> Poll<io::Result<R>> {
    current::note_used(green.registration.sock);
    poll(green, context, Direction::Send, false, op)
}

#[inline]
fn poll<T: AsFd, R>(
    green: &Green<T>,
    context: &mut Context<'_>,
    direction: Direction,
    wait_first: bool,
    mut op: impl FnMut(&T) -> io::Result<R>,
) -> Poll<io::Result<R>> {
    let (registration, waker) = (&green.registration, context.waker());
    green.check_open()?;
    if Reactor::with_current(|reactor| reactor.renew(registration, direction, waker)) {
        return Poll::Pending;
    }
    if !wait_first {
        if wait::is_spent() {
            // `block_on` yields before it polls again.
            waker.wake_by_ref();
            return Poll::Pending;
        }
        loop {
            match op(green.get_ref()) {
                Ok(value) => return Poll::Ready(Ok(value)),
                // After a `close`, here or on another `Green`, the error is about the placeholder.
                Err(_) if registration.is_closed() => return Poll::Ready(Err(closed())),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }
    let edge_ok = green.short_reads.is_trusted();
    Reactor::with_current(|reactor| reactor.file(registration, direction, edge_ok, waker))?;
    Poll::Pending
}
