//! A `Green`'s calls for futures: where a call would wait, it leaves that to the `block_on` around it.
//!
//! They never switch tasks, because protocol crates poll while they hold std's locks.
//! Timeouts and the non-blocking flag belong to the calls that wait, and have no effect.

use std::io;
use std::task::{Context, Poll};

use super::green::Green;
use crate::engine::descriptor::{self, AsFd, Direction};
use crate::engine::is_spent;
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
    let wait_first = short_reads.begin_read(sock, len);
    let op = |inner: &T| short_reads.note_read(sock, len, op(inner));
    poll(green, context, Direction::Recv, wait_first, op)
}

/// [`Green::send_with`], for a future. It panics outside `block_on`.
#[inline]
pub fn poll_send<T: AsFd, R>(
    green: &Green<T>,
    context: &mut Context<'_>,
    op: impl FnMut(&T) -> io::Result<R>,
) -> Poll<io::Result<R>> {
    descriptor::note_used(green.registration.sock);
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
        if is_spent() {
            // `block_on` yields before it polls again.
            waker.wake_by_ref();
            return Poll::Pending;
        }
        if let Poll::Ready(result) = green.attempt(&mut op) {
            return Poll::Ready(result);
        }
    }
    let edge_ok = green.short_reads.is_trusted();
    Reactor::with_current(|reactor| reactor.file(registration, direction, edge_ok, waker))?;
    Poll::Pending
}
