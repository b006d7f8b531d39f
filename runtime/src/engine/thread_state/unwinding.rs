//! Which of a thread's tasks is panicking.
//!
//! std keeps its panic state by thread. While one task is suspended in mid-unwind, `panicking()` is
//! true for all its neighbours, and while one is suspended in a panic hook, the next panic aborts.
//! This state is a thread-local too, so it goes with std's when a task has thread-locals of its own.

use std::cell::Cell;
use std::thread::panicking;

use crate::engine::task::TaskId;

/// How far the thread's latest panic has got, as withy's own hook has seen it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hook {
    /// It has not run: the panic was resumed, or a hook that was set later is running.
    Unseen,
    Running,
    Returned,
}

#[derive(Clone, Copy)]
struct Suspended {
    /// The first task that was suspended in mid-unwind. `None` once it has caught its panic.
    task: Option<TaskId>,
    /// Another may be unwinding too, so `panicking()` no longer shows that the first still is.
    has_rival: bool,
}

thread_local! {
    /// `Some` if the thread was panicking at the last switch.
    static SUSPENDED: Cell<Option<Suspended>> = const { Cell::new(None) };
    pub(crate) static HOOK: Cell<Hook> = const { Cell::new(Hook::Unseen) };
}

/// Whether the panic that the running `task` sees is its own, as far as can be told.
pub(crate) fn is_likely(task: TaskId) -> bool {
    panicking() && SUSPENDED.get().is_none_or(|it| it.task == Some(task))
}

/// The same, but false where it could be wrong. Only this may cancel a task.
pub(crate) fn is_certain(task: TaskId) -> bool {
    is_likely(task) && SUSPENDED.get().is_none_or(|it| !it.has_rival)
}

/// Whether the running task has begun to panic since the last switch, with no neighbour unwinding.
#[inline]
pub(crate) fn is_unannounced() -> bool {
    panicking() && (SUSPENDED.get().is_none() || HOOK.get() == Hook::Running)
}

/// Whether [`note_switch`] has anything to do.
#[inline]
pub(crate) fn is_in_play() -> bool {
    panicking() || SUSPENDED.get().is_some()
}

/// Notes that `task` gives up the thread. `may_be_in_destructor` says that it waits as an unwinding
/// task would have to: in a shield, or so that it cannot fail.
#[cold]
pub(crate) fn note_switch(task: Option<TaskId>, may_be_in_destructor: bool) {
    let has_panicked = HOOK.get() != Hook::Unseen;
    if HOOK.get() == Hook::Returned {
        HOOK.set(Hook::Unseen);
    }
    SUSPENDED.set(panicking().then(|| match SUSPENDED.get() {
        None => Suspended { task, has_rival: false },
        Some(first) if first.task == task => first,
        Some(first) => Suspended {
            has_rival: first.has_rival || has_panicked || may_be_in_destructor,
            ..first
        },
    }));
}

/// Notes that `task` has caught a panic.
pub(crate) fn note_catch(task: TaskId) {
    HOOK.set(Hook::Unseen);
    if SUSPENDED.get().is_some_and(|it| it.task == Some(task)) {
        SUSPENDED.set(panicking().then_some(Suspended { task: None, has_rival: true }));
    }
}

/// For a thread that is no longer a worker.
pub(crate) fn forget_switches() {
    SUSPENDED.set(None);
}

/// Notes that no other task ran during the running one's last switch, after all.
pub(crate) fn undo_switch(task: Option<TaskId>) {
    if SUSPENDED.get().is_some_and(|it| it.task == task && !it.has_rival) {
        forget_switches();
    }
}
