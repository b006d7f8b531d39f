//! Code that runs in a signal handler, and what makes it safe after a fork.
//!
//! A forked child inherits the handlers, and shares the descriptors that they write to with its parent.
//! So every action here is told which process it runs in, and wakes only the one that installed it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;

use libc::pid_t;
use signal_hook::{SigId, low_level};

/// One arrival of a signal.
#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    pub(crate) signal: c_int,
    /// The process that it came to.
    pub(crate) receiver: pid_t,
    /// The process that sent it, or 0 for the kernel and a process outside our PID namespace.
    pub(crate) sender: pid_t,
}

/// Has `action` run whenever `signal` arrives, after the actions that were installed before it.
///
/// # Safety
///
/// `action` must be async-signal-safe: it takes no lock, does not allocate, and does not panic.
pub(crate) unsafe fn install(
    signal: c_int,
    action: impl Fn(Delivery) + Send + Sync + 'static,
) -> io::Result<SigId> {
    let action = move |info: &libc::siginfo_t| {
        // SAFETY: the kernel fills in all of `info`, and any bytes are a valid `pid_t`.
        action(Delivery { signal, receiver: this_process(), sender: unsafe { info.si_pid() } });
    };
    // SAFETY: the caller's promise, and `getpid` is async-signal-safe.
    unsafe { signal_hook_registry::register_sigaction(signal, action) }
}

pub(crate) fn this_process() -> pid_t {
    std::process::id().cast_signed()
}

/// Ends the process, as SIGINT or SIGTERM does where it has no handler. It is async-signal-safe.
pub(crate) fn die_of(signal: c_int) -> ! {
    // The kernel discards such a signal if it is for process 1, as in a container.
    if this_process() != 1 {
        let _ = low_level::emulate_default_handler(signal);
    }
    // The status that a shell reports for a process that the signal ended.
    low_level::exit(128 + signal)
}
