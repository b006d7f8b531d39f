//! Keeping the stack fit for a profiler to walk. `task/coroutine.rs` says why.

use std::mem::MaybeUninit;

/// A value whose place on the stack gives its function a frame pointer. Elsewhere than on x86-64, functions
/// that make calls have one anyway.
#[cfg_attr(all(unix, target_arch = "x86_64"), repr(align(32)))]
pub(crate) struct Aligned<T>(pub(crate) T, #[allow(dead_code)] pub(crate) MaybeUninit<u8>);

impl<T> Aligned<T> {
    /// The second field gives it a place even if `value` has no size.
    #[inline(always)]
    pub(crate) fn new(value: T) -> Self {
        Self(value, MaybeUninit::uninit())
    }
}

/// Gives the calling function a frame pointer.
#[inline(always)]
pub(crate) fn keep_frame_pointer() {
    std::hint::black_box(&Aligned::new(()));
}

/// For the moment before a coroutine is resumed.
///
/// Without optimisation, corosensei's switch stays a function of its own, to which nothing can give a frame
/// pointer. At two of its instructions a walk is then off by a word, and takes the caller's r15 for the
/// return address. Zero ends the walk.
#[inline(always)]
pub(crate) fn end_walks_in_unoptimised_switch() {
    #[cfg(all(unix, target_arch = "x86_64", debug_assertions))]
    // SAFETY: the register is declared as changed.
    unsafe {
        std::arch::asm!("xor r15d, r15d", out("r15") _, options(nomem, nostack));
    }
}
