//! `setuid` and its like, which glibc applies to every thread of the process.
//!
//! The caller marks every other block in glibc's list, signals that block's thread, and waits until each
//! handler has made the system call and unmarked the block that it runs on. Ghosts have no thread to
//! signal, and are skipped. But a worker may be on a ghost at that moment. So both the call and the
//! handler move to the block that their kernel thread was started with.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::{io, mem, ptr};

use super::glibc::unsupported;
use super::process::Process;
use super::{cpu, destructors};
use crate::descriptor::check;
use crate::interpose::{errno, set_errno};
use crate::mode;

/// glibc's `SIGSETXID`. Its `sigaction` refuses that number, so this file asks the kernel.
const SIGNAL: c_int = 33;

type Handler = unsafe extern "C" fn(c_int, *mut c_void, *mut c_void);

static GLIBCS_HANDLER: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// The kernel's `struct sigaction`.
#[repr(C)]
struct Action {
    handler: *mut (),
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// Makes `call`, which is one of glibc's functions that change credentials.
#[inline]
pub(super) fn change(call: impl FnOnce() -> c_int) -> c_int {
    let Some(process) = Process::get() else { return call() };
    let call = || on_kernel_threads_block(|| (call(), errno()));
    let (result, code) = mode::unpatched(|| process.slots.with(|_| call()));
    if result != 0 {
        set_errno(code);
    }
    result
}

/// Puts a handler in front of glibc's, which is there once the process has started a thread.
pub(super) fn wrap_signal_handler() -> io::Result<()> {
    let exchange = |new: *const Action, old: *mut Action| {
        // SAFETY: each pointer is null or points to an `Action`, whose mask has this size.
        check(unsafe { libc::syscall(libc::SYS_rt_sigaction, SIGNAL, new, old, size_of::<u64>()) })
    };
    let mut action = Action { handler: ptr::null_mut(), flags: 0, restorer: 0, mask: 0 };
    exchange(ptr::null(), &mut action)?;
    if action.handler.addr() <= libc::SIG_IGN || action.flags & libc::SA_SIGINFO as u64 == 0 {
        return Err(unsupported("glibc does not use signal 33 to change the user of every thread"));
    }
    // The child of a fork has it already.
    if GLIBCS_HANDLER.compare_exchange(ptr::null_mut(), action.handler, SeqCst, SeqCst).is_ok() {
        exchange(&Action { handler: on_signal as *mut (), ..action }, ptr::null_mut())?;
    }
    Ok(())
}

extern "C" fn on_signal(signal: c_int, info: *mut c_void, context: *mut c_void) {
    // SAFETY: this was the signal's handler, and is given what the kernel would give it.
    on_kernel_threads_block(|| unsafe {
        mem::transmute::<*mut (), Handler>(GLIBCS_HANDLER.load(SeqCst))(signal, info, context);
    });
}

fn on_kernel_threads_block<T>(f: impl FnOnce() -> T) -> T {
    let process = Process::get().filter(|_| destructors::is_on_ghost());
    match process.and_then(|process| process.layout.kernel_threads_block()) {
        // SAFETY: only this kernel thread runs on its own block, and neither caller's `f` suspends.
        Some(block) => unsafe { cpu::on_block(block, f) },
        None => f(),
    }
}
