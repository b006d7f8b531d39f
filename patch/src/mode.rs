//! Whether the caller is a patched task. Every hook asks, on every thread, also in signal handlers,
//! after a fork and while thread-locals are being destroyed: so asking is a few plain loads.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use withy_runtime::internal::unpatched;

use crate::loader;
use withy_runtime::internal::{self, Mode};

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
    is_armed()
        && match internal::mode() {
            Some(Mode::Patched) => true,
            Some(Mode::Usual) => ALL.load(Relaxed) || internal::is_virtual(),
            Some(Mode::Unpatched) | None => false,
        }
        && !loader::is_held()
}

pub(crate) fn patch_all() {
    ALL.store(true, Relaxed);
}
