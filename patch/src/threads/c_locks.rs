//! The calls that wait in the kernel with no way to yield: C's locks, and file locks.
//!
//! Each is tried without waiting first. If that fails, the worker goes on with another kernel thread at
//! once, and the virtual thread waits as a real one does.

use std::ffi::c_int;
use std::hint;
use std::sync::atomic::Ordering::Relaxed;

use libc::pthread_mutex_t;
use withy_runtime::internal;

use super::pin::{self, State};
use super::process::may_suspend;
use crate::interpose::{errno, set_errno};
use crate::loader::MutexFields;

/// The bits of a mutex's kind that say: robust, inherits priority, protects priority, shared by processes.
const NAMES_OWNER_TO_KERNEL: c_int = 16 | 32 | 64 | 128;
/// Most locks are held for less time than these take, and a hand-off costs several times as much.
const SPINS: u32 = 100;

/// Whether the kernel or another process reads the id of the mutex's owner, which must then be a real one.
///
/// # Safety
///
/// `mutex` is initialised.
#[inline]
pub(super) unsafe fn needs_real_owner(mutex: *const pthread_mutex_t) -> bool {
    // SAFETY: the caller's promise.
    unsafe { MutexFields::of(mutex) }.kind.load(Relaxed) & NAMES_OWNER_TO_KERNEL != 0
}

/// Whether locking it may take more than glibc's quick path.
///
/// # Safety
///
/// `mutex` is initialised.
#[inline]
pub(super) unsafe fn needs_care(mutex: *const pthread_mutex_t) -> bool {
    // SAFETY: the caller's promise.
    unsafe { MutexFields::of(mutex).word.load(Relaxed) != 0 || needs_real_owner(mutex) }
}

/// Makes `call`, which locks a mutex that [`needs_real_owner`].
pub(super) fn as_real_owner(call: impl FnOnce() -> c_int) -> c_int {
    pin::pinned_or_code(State::Own, || pin::as_kernel_thread(call))
}

/// # Safety
///
/// As for `pthread_mutex_lock`, which `lock` calls.
pub(super) unsafe fn lock_mutex(
    mutex: *mut pthread_mutex_t,
    lock: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's mutex.
    unsafe {
        if needs_real_owner(mutex) {
            return as_real_owner(lock);
        }
        lock_after(|| libc::pthread_mutex_trylock(mutex) == 0, lock)
    }
}

/// Makes `wait`, which waits on a condition variable with `mutex`.
///
/// # Safety
///
/// `mutex` is initialised.
pub(super) unsafe fn wait_with(mutex: *mut pthread_mutex_t, wait: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    if unsafe { needs_real_owner(mutex) } { pin::as_kernel_thread(wait) } else { blocking(wait) }
}

/// Gives zero if `try_lock` soon succeeds, and otherwise blocks in `lock`.
pub(super) fn lock_after(try_lock: impl Fn() -> bool, lock: impl FnOnce() -> c_int) -> c_int {
    let before = errno();
    let is_locked = (0..SPINS).any(|_| try_lock() || (hint::spin_loop(), false).1);
    set_errno(before);
    if is_locked { 0 } else { blocking(lock) }
}

/// # Safety
///
/// As for `flock`, which `lock` calls.
pub(super) unsafe fn flock(fd: c_int, operation: c_int, lock: impl FnOnce() -> c_int) -> c_int {
    let before = errno();
    // SAFETY: no memory is passed.
    if unsafe { libc::flock(fd, operation | libc::LOCK_NB) } == 0 {
        return 0;
    }
    set_errno(before);
    blocking(lock)
}

/// `fcntl` with a `command` that waits for a lock. `call` makes it with the command that it is given.
pub(super) fn lock_range(command: c_int, call: impl Fn(c_int) -> c_int) -> c_int {
    let before = errno();
    if call(if command == libc::F_SETLKW { libc::F_SETLK } else { libc::F_OFD_SETLK }) == 0 {
        return 0;
    }
    set_errno(before);
    blocking(|| call(command))
}

/// Makes `call`, which is known to wait in the kernel.
pub(super) fn blocking<T>(call: impl FnOnce() -> T) -> T {
    if may_suspend() {
        let before = errno();
        internal::entering_kernel();
        set_errno(before);
    }
    call()
}
