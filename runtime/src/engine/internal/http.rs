//! What `withy-http` needs to run a blocking handler apart from its request.

use std::{io, thread};

use crate::engine::spawn::{self, JoinHandle, Options, Place};
use crate::engine::task::Role;
use crate::engine::thread_state::in_callers_span;
use crate::engine::worker::current;

/// Runs `f` in a task beside the caller's, under its name and origin and in its span. If that task is a thread, which a library
/// may keep for ever, the end of `run` does not wait for it. Outside a runtime, `f` gets a plain thread.
pub fn spawn_apart(f: impl FnOnce() + Send + 'static) -> io::Result<Option<JoinHandle<()>>> {
    let f = in_callers_span(f);
    let (Some(caller), Some(worker)) = (current::header(), current::worker_index()) else {
        return thread::Builder::new().spawn(f).map(|_| None);
    };
    let role = if current::has_own_locals() { Role::Detached } else { Role::Bound };
    let name = caller.with_name(|name| name.map(str::to_owned));
    let options = Options { name, spawned_at: caller.spawned_at, role, ..Options::new() };
    #[allow(unsafe_code)]
    // SAFETY: it borrows nothing, and is `Send`.
    unsafe { spawn::start(options, Place::Worker(worker), f) }.map(Some)
}
