//! One byte of each task's own, reserved for `withy-patch`, whose hooks stand in for libc's functions.
//!
//! A `task_local!` allocates at its first use, and has to be searched for. Reading this
//! costs a few loads, and is safe in a signal handler, after a fork and while a thread ends.
#![allow(unsafe_code)]

use crate::scheduler::{Fiber, with_worker};

/// The running task's mode, which starts at zero. A generator has its own.
///
/// It is `None` where the caller cannot be suspended: outside a task, and while the task unwinds.
#[inline]
pub fn mode() -> Option<u8> {
    Fiber::with_running(|task| {
        let task = task?;
        let is_unwinding =
            std::thread::panicking() && with_worker(|w| w.is_none_or(|w| w.is_unwinding(task)));
        (!is_unwinding).then(|| task.context.mode.get())
    })
}

/// Sets the running task's mode, and gives the one before. Outside a task it does nothing, and gives zero.
///
/// # Safety
///
/// The mode can turn the patch on, so this asks what `withy_patch::patched` does.
#[inline]
pub unsafe fn replace_mode(mode: u8) -> u8 {
    Fiber::with_running(|task| task.map_or(0, |task| task.context.mode.replace(mode)))
}
