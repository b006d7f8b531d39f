//! Giving back the stack memory that a waiting task no longer uses.
//!
//! A deep call, such as a TLS handshake, leaves its pages behind, below the task's stack pointer. A *sweep*
//! releases them for each task whose wait began between the last sweep but one and the last. So a task
//! that waits for two `PERIOD`s is swept, once, and a worker with no new waits stops sweeping.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::run::Worker;
use crate::engine::sys;
use crate::engine::task::State;

const PERIOD: Duration = Duration::from_secs(3);
/// A sweep goes in steps, with a pause after each. A step checks this many slots of the task table, or fewer
/// if it visits tasks: one visit counts as `VISIT` slots.
const STEP: usize = 8192;
const VISIT: usize = 64;
const PAUSE: Duration = Duration::from_millis(1);
/// What stays below the frame that releases the pages, for the calls that it makes.
const MARGIN: usize = 2 << 10;
/// The stack that a walk of the frames may take.
const ROOM_TO_WALK: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Sweep {
    /// When its next step is due, on the coarse clock and on the exact one.
    due: Cell<Option<(u64, Instant)>>,
    /// It is for the waits that began after the first of these turns, and no later than the second.
    turns: Cell<(u64, u64)>,
    next_slot: Cell<usize>,
}

impl Worker {
    /// Takes the sweep's next step if that is due, and says when the one after it is.
    #[inline]
    pub(super) fn sweep_if_due(&self) -> Option<Instant> {
        match self.stacks.sweep.due.get() {
            Some((coarse, exact)) if sys::coarse_clock() < coarse => Some(exact),
            due => self.sweep(due.map(|(_, exact)| exact)),
        }
    }

    #[cold]
    fn sweep(&self, due: Option<Instant>) -> Option<Instant> {
        let (sweep, now) = (&self.stacks.sweep, Instant::now());
        if due.is_some_and(|due| now < due) {
            return due;
        }
        let ((after, until), mut slot, mut work) = (sweep.turns.get(), sweep.next_slot.get(), 0);
        let end = if due.is_some() { self.tasks.slots() } else { 0 };
        while slot < end && work < STEP {
            if let Some(task) = self.tasks.at(slot)
                && task.status.state() == State::Waiting
                && (after + 1..=until).contains(&task.request.get().1)
            {
                task.call_on_stack(&mut || {
                    release_below_caller(task.stack.clone(), (&raw const now).addr())
                });
                work += VISIT;
            }
            (slot, work) = (slot + 1, work + 1);
        }
        let wait = if slot < end {
            sweep.next_slot.set(slot);
            Some(PAUSE)
        } else {
            sweep.next_slot.set(0);
            sweep.turns.set((until, self.turn()));
            (self.turn() > until).then_some(PERIOD)
        };
        // The coarse clock lags, so it only says when to begin reading the exact one.
        let coarse = |wait: Duration| {
            sys::coarse_clock() + wait.saturating_sub(PERIOD / 50).as_nanos() as u64
        };
        sweep.due.set(wait.map(|wait| (coarse(wait), now + wait)));
        wait.map(|wait| now + wait)
    }
}

/// Releases the part of `stack` below the caller's frame, unless the caller is on another stack, such as a
/// generator's. `worker` is an address in the frame of the sweep.
#[inline(never)]
fn release_below_caller(stack: Range<usize>, worker: usize) {
    let local = 0_u8;
    let here = std::hint::black_box(&raw const local).addr();
    if !(stack.start + ROOM_TO_WALK..stack.end).contains(&here) {
        return;
    }
    let dead = stack.start..(here - MARGIN) / sys::page_size() * sys::page_size();
    if sys::top_has_memory(dead.clone()) && has_no_frame_below(&stack, worker) {
        // SAFETY: every live frame is above these pages, with those of this call.
        unsafe { sys::release(dead) };
    }
}

/// Whether the caller's frames lead up `stack` and then straight to the worker's. They do not if the task
/// runs on a part of its own stack, as with `makecontext` or `sigaltstack` on a local array. It then has
/// live frames below its stack pointer.
#[inline(never)]
fn has_no_frame_below(stack: &Range<usize>, worker: usize) -> bool {
    let (mut last, mut has_left) = (0, false);
    let follow = |frame: &backtrace::Frame| {
        let next = frame.sp().addr();
        has_left = !stack.contains(&next) && next.abs_diff(worker) < ROOM_TO_WALK;
        stack.contains(&next) && std::mem::replace(&mut last, next) <= next
    };
    // SAFETY: only Linux gets here, and its unwinder may run on several threads at once.
    unsafe { backtrace::trace_unsynchronized(follow) };
    has_left
}
