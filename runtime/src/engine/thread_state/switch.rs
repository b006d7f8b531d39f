//! Suspending a task that has put something in its thread's state which its neighbours must not see.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::spans::Spans;
use super::unwinding::{self, HOOK, Hook};
use crate::engine::task::{Ambient, Cause, Shield};
use crate::engine::worker::{Fiber, Request, Wait, Worker, current};

/// Suspends the running task. `can_fail` says that it has just been admitted to wait, and so is not known
/// to be unwinding.
#[inline(always)]
pub(crate) fn suspend(request: Request, wait: Option<Wait>, can_fail: bool) {
    if Spans::are_possible() || unwinding::is_in_play() {
        return suspend_with_care(request, wait, can_fail);
    }
    current::suspend(request, wait);
}

/// Whether the running task can yield without other tasks seeing its panic.
#[inline(always)]
pub(crate) fn may_yield() -> bool {
    !unwinding::is_unannounced() || current::has_own_locals()
}

/// Clears what a task that has ended has left in its thread's state.
#[inline]
pub(crate) fn end_task() {
    if Spans::are_possible() {
        let _closed = Spans::exit_to(None);
    }
    if unwinding::is_in_play() {
        unwinding::note_switch(None, false);
    }
}

#[cold]
fn suspend_with_care(request: Request, wait: Option<Wait>, can_fail: bool) {
    if current::has_own_locals() {
        return current::suspend(request, wait);
    }
    // SAFETY: each only reads a field.
    let (last_suspension, turn) = (
        || unsafe { current::with_fiber(|task| task.request.get().1) },
        || unsafe { current::with_home(|home, _| home.counts.switches.get()) },
    );
    // Exiting a span calls the subscriber, which may wait too. That wait could use up a wake that is meant
    // for this one. So an earlier wake is kept aside, and if the subscriber did wait, this returns early.
    let woken = current::replace_woken(false) == Some(true);
    let (before, spans) = (last_suspension(), Spans::exit_to(None));
    let has_waited = last_suspension() != before;
    if woken || has_waited {
        current::replace_woken(true);
    }
    if !has_waited {
        let (keeps_worker, own_turn) =
            (unwinding::is_in_play() && note_panic(wait, can_fail), turn());
        current::suspend(request, wait);
        if keeps_worker && turn() == own_turn.map(|turn| turn + 1) {
            unwinding::undo_switch(current::task_id());
        }
    }
    spans.enter();
}

/// Set while a task waits, possibly inside a panic hook. std aborts if the task's thread panics again
/// meanwhile, so the worker runs no other task: for a while only, since it may be waiting for one.
#[derive(Clone, Copy, Default, PartialEq)]
enum Patience {
    #[default]
    None,
    /// The wait may need another task.
    Short,
    /// It needs none.
    Long,
}

/// Whether a task's coming wait keeps its worker to itself.
#[derive(Default)]
pub(crate) struct InPanicHook(Cell<Patience>);

impl InPanicHook {
    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.0.get() != Patience::None
    }

    pub(crate) fn take(&self) -> bool {
        self.0.take() != Patience::None
    }
}

/// Notes a switch on a thread that is panicking, and says whether the task keeps its worker.
fn note_panic(wait: Option<Wait>, can_fail: bool) -> bool {
    use Cause::{Descriptors, Pool, Recv, Send, Timer};
    let cause = wait.filter(|_| unwinding::is_unannounced()).map(|wait| wait.waiting.cause);
    let patience = match (cause, HOOK.get()) {
        (None, _) | (_, Hook::Returned) => Patience::None,
        (Some(Pool | Timer | Recv | Send | Descriptors), Hook::Running) => Patience::Long,
        _ => Patience::Short,
    };
    let is_shielded = Ambient::with(|ambient| ambient.regions.view().shield >= Shield::DuringPanic);
    unwinding::note_switch(current::task_id(), is_shielded || !can_fail);
    // SAFETY: it only changes a field.
    unsafe { current::with_fiber(|task| task.in_panic_hook.0.set(patience)) };
    patience != Patience::None
}

impl Worker {
    /// Runs no other task until `task`, which waits in a panic hook, is ready or has had its time.
    #[cold]
    pub(crate) fn wait_only_for(&self, task: &Rc<Fiber>) {
        let millis = if task.in_panic_hook.0.take() == Patience::Long { 10_000 } else { 100 };
        self.run_next_when_ready(task, Some(Instant::now() + Duration::from_millis(millis)));
    }

    /// Polls in the middle of a round, until `task` is ready or `deadline`. If it is ready, it runs next.
    pub(crate) fn run_next_when_ready(&self, task: &Rc<Fiber>, deadline: Option<Instant>) {
        self.dissolve_batch();
        while !self.ready.move_to_front(task) {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return;
            }
            self.sleep(deadline);
        }
        // It goes on in this round, since a task that is stolen between rounds goes first.
        self.turns_left.update(|left| left + 1);
    }
}
