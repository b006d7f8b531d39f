//! Catching, passing on and logging a task's panic.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::{mem, thread};

use crate::engine::base::log::error;
use crate::engine::thread_state::unwinding::{self, HOOK, Hook};
use crate::engine::worker::current;

/// `catch_unwind`, which also notes that the unwinding is over.
#[inline]
pub(crate) fn catch<T>(f: impl FnOnce() -> T) -> thread::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(f))
        .inspect_err(|_| _ = current::task_id().map(unwinding::note_catch))
}

/// `resume_unwind`, which also notes that no hook runs for it.
pub(crate) fn resume_panic(payload: Box<dyn Any + Send>) -> ! {
    HOOK.set(Hook::Returned);
    panic::resume_unwind(payload)
}

/// Logs a panic that has nowhere else to go.
#[cold]
pub(crate) fn log_panic(who: std::fmt::Arguments<'_>, payload: Box<dyn Any + Send>) {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    error!("{who} panicked: {}", text.unwrap_or("(not a string)").escape_debug());
    // A payload whose own drop panics is leaked, or this would never end.
    mem::forget(catch(|| drop(payload)));
}
