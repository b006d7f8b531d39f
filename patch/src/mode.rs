//! Whether the caller is a patched task. Every hook asks, on every thread, also in signal handlers,
//! after a fork and while thread-locals are being destroyed: so asking is a few plain loads.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use withy_runtime::internal;

/// The values of a task's mode. It starts at zero, which is on in a virtual thread and after `patch_all`.
const ON: u8 = 1;
const OFF: u8 = 2;

/// The patch has been asked for in this process.
static ARMED: AtomicBool = AtomicBool::new(false);
/// `patch_all` has been called.
static ALL: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn is_armed() -> bool {
    ARMED.load(Relaxed)
}

pub(crate) fn arm() {
    ARMED.store(true, Relaxed);
}

#[inline(always)]
pub(crate) fn is_patched() -> bool {
    let is_on_by_default = || ALL.load(Relaxed) || internal::is_virtual();
    is_armed()
        && internal::mode().is_some_and(|mode| mode == ON || (mode != OFF && is_on_by_default()))
}

pub(crate) fn patch_all() {
    ALL.store(true, Relaxed);
}

pub(crate) fn patched<T>(f: impl FnOnce() -> T) -> T {
    let _restore = Restore(replace(ON));
    f()
}

pub(crate) fn unpatched<T>(f: impl FnOnce() -> T) -> T {
    let _restore = Restore(replace(OFF));
    f()
}

struct Restore(u8);

impl Drop for Restore {
    fn drop(&mut self) {
        replace(self.0);
    }
}

fn replace(mode: u8) -> u8 {
    // The compiler knows `read` and `write` by name, and not that they now look at the mode.
    compiler_fence(SeqCst);
    // SAFETY: only `patched`, whose caller is `unsafe`, passes `ON`, and it restores what was there.
    let before = unsafe { internal::replace_mode(mode) };
    compiler_fence(SeqCst);
    before
}
