//! A virtual thread's signal mask, and the signals that it sends to itself or waits for.
//!
//! The runtime installs the mask for each turn. A signal that is pending for a thread cannot follow it, so
//! a thread is pinned before it can have one.

use std::cell::Cell;
use std::ffi::c_int;
use std::{mem, ptr};

use libc::{siginfo_t, sigset_t, timespec};
use withy_runtime::internal;

use super::pin::{self, State};
use crate::handlers;
use crate::interpose::{errno, set_errno};

thread_local! {
    /// The mask that the caller started with, once it has changed that.
    static INHERITED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Makes `call`, which applies `set` to the caller's mask as `how` says.
///
/// # Safety
///
/// `set` points to a set of signals, in libc's form or the kernel's.
pub(super) unsafe fn change_mask<T>(
    how: c_int,
    set: *const sigset_t,
    call: impl FnOnce() -> T,
) -> T {
    let inherited = INHERITED.get().unwrap_or_else(internal::signal_mask);
    INHERITED.set(Some(inherited));
    // SAFETY: either form starts with the kernel's 64 bits.
    let set = unsafe { set.cast::<u64>().read_unaligned() };
    let unblocked = match how {
        libc::SIG_UNBLOCK => set,
        libc::SIG_SETMASK => !set,
        _ => 0,
    };
    // It may be the only thread that takes these signals, which it must then do while it waits, too.
    if unblocked & inherited != 0 {
        let _best_effort = pin::pin(State::Own);
    }
    internal::change_signal_mask(handlers::is_running() || internal::is_in_fault_handler(), call)
}

/// The caller is sending `signal` to itself.
pub(super) fn before_raise(signal: c_int) {
    // SAFETY: zeros are an empty set, which the first call fills in.
    let is_blocked = unsafe {
        let mut mask = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        signal > 0 && libc::sigismember(&mask, signal) == 1
    };
    if is_blocked {
        let _best_effort = pin::pin(State::Own);
    }
}

/// Takes a signal of `set` that is pending already, as the SIGPIPE of a failed write is. That one is the
/// present kernel thread's, so the caller must not move before it has looked.
///
/// # Safety
///
/// As for `sigwaitinfo`.
pub(super) unsafe fn take_pending(set: *const sigset_t, info: *mut siginfo_t) -> Option<c_int> {
    let before = errno();
    // SAFETY: the caller's arguments.
    let signal = unsafe { libc::sigtimedwait(set, info, &timespec { tv_sec: 0, tv_nsec: 0 }) };
    set_errno(before);
    (signal > 0).then_some(signal)
}
