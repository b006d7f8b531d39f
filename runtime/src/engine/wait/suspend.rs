//! Giving up the thread. Every wait ends at a wake, a nudge or its deadline, and may end sooner. None
//! looks at the caller's regions.

use std::task::Waker;
use std::time::Instant;
use std::{io, ptr};

use super::thread::parker;
use crate::engine::driver::Registration;
use crate::engine::sys::Direction;
use crate::engine::task::{Ambient, Cause, Waiting};
use crate::engine::thread_state::{self, suspend};
use crate::engine::worker::{Request, Wait, current};

#[inline]
pub(crate) fn waker() -> Waker {
    current::waker(false).unwrap_or_else(|| parker().0.clone().into())
}

/// A waker that ends only the caller's present wait.
#[inline]
pub(crate) fn nudger() -> Waker {
    current::waker(true).unwrap_or_else(|| parker().into())
}

/// Says whether the caller's `waker` has been woken since this was last asked.
#[inline]
pub(super) fn take_wake() -> bool {
    current::replace_woken(false).unwrap_or_else(|| parker().0.take_wake())
}

/// Lets the other ready tasks run, unless they would then see the caller's panic.
#[inline(always)]
pub(crate) fn give_way() {
    Ambient::with(Ambient::begin_turn);
    if current::is_task() && thread_state::may_yield() {
        suspend(Request::Yield, None, true);
    }
}

/// `can_fail` says that the caller has just been admitted to wait, and so is not known to be unwinding.
#[inline(always)]
pub(crate) fn park(waiting: Waiting, deadline: Option<Instant>, can_fail: bool) {
    Ambient::with(Ambient::begin_turn);
    if current::is_task() {
        suspend(Request::Park, Some(Wait { waiting, deadline, socket: 0 }), can_fail);
    } else {
        parker().0.park(deadline);
    }
}

/// Waits until a descriptor may be ready, or is closed. For `edge_ok`, see `Driver::arm`.
#[inline(always)]
pub(crate) fn wait_for_one(
    it: &Registration,
    direction: Direction,
    edge_ok: bool,
    deadline: Option<Instant>,
) -> io::Result<()> {
    if !current::is_task() {
        return wait_on_thread(&[(it, direction)], deadline);
    }
    let arming = current::Arming;
    if !current::arm(it, direction, edge_ok)? {
        give_way();
        return Ok(());
    }
    let (request, cause) = match direction {
        Direction::Recv => (Request::Recv(it.sock), Cause::Recv),
        Direction::Send => (Request::Send(it.sock), Cause::Send),
    };
    Ambient::with(Ambient::begin_turn);
    let waiting = Waiting { cause, subject: it.sock.0.into() };
    suspend(request, Some(Wait { waiting, deadline, socket: ptr::from_ref(it).addr() }), true);
    arming.end()
}

/// Waits until one of several descriptors may be ready, or is closed.
pub(crate) fn wait_for_any(
    any: &[(&Registration, Direction)],
    deadline: Option<Instant>,
) -> io::Result<()> {
    if let [(only, direction)] = any {
        return wait_for_one(only, *direction, false, deadline);
    } else if !current::is_task() {
        return wait_on_thread(any, deadline);
    }
    let arming = current::Arming;
    for (it, direction) in any {
        if !current::arm(it, *direction, false)? {
            give_way();
            return Ok(());
        }
    }
    let mut socks: Vec<_> = any.iter().map(|(it, direction)| (it.sock, *direction)).collect();
    socks.sort_unstable();
    socks.dedup();
    let waiting = Waiting { cause: Cause::Descriptors, subject: socks.len() as u64 };
    current::set_socks(socks);
    Ambient::with(Ambient::begin_turn);
    suspend(Request::Any, Some(Wait { waiting, deadline, socket: 0 }), true);
    arming.end()
}

fn wait_on_thread(any: &[(&Registration, Direction)], deadline: Option<Instant>) -> io::Result<()> {
    Ambient::with(Ambient::begin_turn);
    let parker = parker();
    let subscribe = |(it, _): &(&Registration, _)| it.subscribe(parker.clone().into());
    let Some(_subscriptions) = any.iter().map(subscribe).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    parker.0.park_on(any.iter().map(|(it, direction)| (it.sock, *direction)), deadline)
}
