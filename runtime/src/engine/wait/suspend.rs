//! Giving up the thread. Every wait ends at a wake, a nudge or its deadline, and may end sooner. None
//! looks at the caller's regions.

use std::task::Waker;
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use super::thread::parker;
use crate::engine::driver::Registration;
use crate::engine::sys::{Direction, Transfer};
use crate::engine::task::{Ambient, Cause, Shield, Waiting};
use crate::engine::thread_state::Spans;
use crate::engine::thread_state::unwinding::{self, HOOK, Hook};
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
    yield_with(Request::Yield);
}

/// Lets the local task that the caller has just spawned run until it waits or ends, and no other. The
/// caller's turn goes on, so its budget bounds how often it can do this.
#[inline]
pub(crate) fn yield_to_child() {
    yield_with(Request::YieldToChild);
}

#[inline(always)]
fn yield_with(request: Request) {
    if current::is_task() && (!unwinding::is_unannounced() || current::has_own_locals()) {
        suspend(request, None, true);
    }
}

/// Has the worker make a socket call along with other tasks'. Gives `None` if the caller must make it.
///
/// It is no wait: the caller's turn and budget go on, and no poll comes in between.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn batch(transfer: Transfer<'_>) -> Option<io::Result<usize>> {
    // SAFETY: `transfer` outlives the request. A panic hook's write must not let other tasks run.
    if unsafe { current::offer_transfer(&transfer) } && !thread::panicking() {
        suspend(Request::Transfer, None, true);
    }
    transfer.result()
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
    Ok(())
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
    Ok(())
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

#[inline(always)]
fn suspend(request: Request, wait: Option<Wait>, can_fail: bool) {
    if Spans::are_possible() || unwinding::is_in_play() {
        return suspend_with_care(request, wait, can_fail);
    }
    current::suspend(request, wait);
}

/// Takes along what the caller has put in its thread's state, and its neighbours must not see.
#[cold]
fn suspend_with_care(request: Request, wait: Option<Wait>, can_fail: bool) {
    if current::has_own_locals() {
        return current::suspend(request, wait);
    }
    // Exiting a span calls the subscriber, which may wait too. That wait could use up a wake that is meant
    // for this one. So an earlier wake is kept aside, and if the subscriber did wait, this returns early.
    let woken = current::replace_woken(false) == Some(true);
    let (turn, spans) = (current::turn(), Spans::exit_to(None));
    let has_waited = current::turn() != turn;
    if woken || has_waited {
        current::replace_woken(true);
    }
    if !has_waited {
        let is_exclusive = unwinding::is_in_play() && note_panic(wait, can_fail);
        current::suspend(request, wait);
        if is_exclusive && current::turn() == turn.map(|turn| turn + 1) {
            unwinding::undo_switch(current::task_id());
        }
    }
    spans.enter();
}

/// While a task is suspended in a panic hook, std aborts at its thread's next panic. So a task that may
/// be in one keeps its worker to itself: for a while only, since it may be waiting for a neighbour.
/// Says whether it does.
fn note_panic(wait: Option<Wait>, can_fail: bool) -> bool {
    let mut time = None;
    if let Some(Wait { waiting: Waiting { cause, .. }, .. }) =
        wait.filter(|_| unwinding::is_unannounced())
    {
        let needs_no_task = matches!(
            cause,
            Cause::Pool | Cause::Timer | Cause::Recv | Cause::Send | Cause::Descriptors
        );
        time = match HOOK.get() {
            Hook::Running if needs_no_task => Some(Duration::from_secs(10)),
            Hook::Running | Hook::Unseen => Some(Duration::from_millis(100)),
            Hook::Returned => None,
        };
    }
    let is_shielded = Ambient::with(|ambient| ambient.regions.view().shield >= Shield::DuringPanic);
    unwinding::note_switch(current::task_id(), is_shielded || !can_fail);
    time.map(current::keep_worker).is_some()
}
