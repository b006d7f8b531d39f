//! What a switch does for the state that std and other libraries keep for each thread: the count of
//! panics, `tracing`'s spans, and thread-locals that are about to be destroyed.

mod spans;
mod switch;
mod teardown;
pub(crate) mod unwinding;

pub(crate) use self::spans::{Spans, in_callers_span};
pub(crate) use self::switch::{InPanicHook, end_task, may_yield, suspend};
pub(crate) use self::teardown::{
    before_thread_locals_end, destroyed_locals, guard_thread_locals, note_destroyed_locals,
};
