//! The thread pointer, and the switches that only assembly can make.
//!
//! A compiler assumes that the thread pointer never changes inside a function, and keeps the addresses
//! of thread-locals in registers. So the pointer is changed only here, around a call that the compiler
//! cannot see through.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::ffi::c_void;
use std::thread::LocalKey;

pub(super) use withy_runtime::internal::thread_pointer;

#[cfg(target_arch = "aarch64")]
pub(super) use self::aarch64::*;
#[cfg(target_arch = "x86_64")]
pub(super) use self::x86_64::*;

/// Where another block has one of this crate's thread-locals. They are the executable's, so each is at
/// the same distance from the thread pointer in every block.
pub(super) fn local_in<T>(block: usize, key: &'static LocalKey<T>) -> *const T {
    let own = key.with(|local| std::ptr::from_ref(local).addr());
    std::ptr::with_exposed_provenance(block.wrapping_add(own.wrapping_sub(thread_pointer())))
}

/// Runs `f` with the thread-locals of `block`. A panic in it aborts.
///
/// # Safety
///
/// `block` is the thread pointer of a live block that nobody else runs on meanwhile, and `f` does not
/// suspend the task.
pub(super) unsafe fn on_block<T, F: FnOnce() -> T>(block: usize, f: F) -> T {
    extern "C" fn call<T, F: FnOnce() -> T>(job: *mut c_void) {
        // SAFETY: this is `job`, below.
        let (f, result) = unsafe { &mut *job.cast::<(Option<F>, Option<T>)>() };
        *result = f.take().map(|f| f());
    }
    let mut job = (Some(f), None::<T>);
    // SAFETY: the caller's promise.
    unsafe { call_on((&raw mut job).cast(), call::<T, F>, block) };
    job.1.expect("the closure has run")
}
