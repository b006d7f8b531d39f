//! One runtime of tokio's for the process, which serves the timers, sockets, files and spawns of futures that
//! withy polls.
//!
//! A thread enters its context once and never leaves. tokio's guards must be dropped in order, which the plain
//! tasks of one thread could not promise, since a future may make a green wait while it is polled. Staying also
//! covers what a future has returned: a pooled connection may spawn when it is dropped.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};
use std::{io, mem};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::engine::internal::unpatched;

thread_local! {
    static HAS_ENTERED: Cell<bool> = const { Cell::new(false) };
}

/// Gives the caller's thread a context of tokio's, unless it is in one.
#[inline]
pub fn enter_tokio() -> io::Result<()> {
    if HAS_ENTERED.get() || Handle::try_current().is_ok() {
        return Ok(());
    }
    // Its workers are real threads, so they outlive the caller's runtime.
    mem::forget(unpatched(shared)?.enter());
    HAS_ENTERED.set(true);
    Ok(())
}

/// The runtime is never dropped, so nothing waits for its tasks at the exit.
fn shared() -> io::Result<Handle> {
    static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
    let mut runtime = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    let runtime = match &mut *runtime {
        Some(runtime) => runtime,
        none => none.insert(start().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start tokio's runtime: {error}"))
        })?),
    };
    Ok(runtime.handle().clone())
}

fn start() -> io::Result<Runtime> {
    Builder::new_multi_thread().thread_name("withy-tokio").enable_all().build()
}
