//! The functions that stand in for libc's for the sake of virtual threads. In a process that runs none,
//! each tests a word or two and jumps to the real function.
//!
//! A row has a condition, and what to do instead if that holds. The second part either names the real
//! function and decides for itself whether to call it, or gives an `Option`, which is `None` to have it
//! called. A function that a thread can be cancelled in must keep real threads out by its condition,
//! since a body cannot be unwound.
//!
//! `syscall`, `prctl` and `fcntl` are variadic. On x86-64 and AArch64 Linux that passes integers as any
//! call does, and spare ones are ignored.

macro_rules! body {
    ($real:ident, $result:ty, if $applies:expr => |$name:ident| $call:expr) => {{
        let $name = $real;
        #[allow(unused_unsafe)]
        // SAFETY: the row asks of its arguments what libc's function does.
        unsafe {
            $call
        }
    }};
    ($real:ident, $result:ty, if $applies:expr => $call:expr) => {
        body!($real, $result, if $applies => |real| $call.unwrap_or_else(real))
    };
}

macro_rules! applies {
    (if $applies:expr => $($body:tt)*) => {{
        #[allow(unused_unsafe)]
        // SAFETY: as in `body`.
        unsafe {
            $applies
        }
    }};
}

/// Calls the real function of a row with arguments other than the hook's.
macro_rules! call_real {
    ($name:ident($($argument:expr),*) -> $result:ty) => {{
        let address = real::$name.address();
        type Address = *mut std::ffi::c_void;
        std::mem::transmute::<Address, unsafe extern "C" fn($(call_real!(@ $argument)),*) -> $result>(
            address,
        )($($argument),*)
    }};
    (@ $argument:expr) => {
        _
    };
}

mod kernel_state;
mod pthreads;
mod waits;

use crate::interpose::Real;

/// The functions that these hooks hide.
pub(super) fn tables() -> [&'static [&'static Real]; 3] {
    [kernel_state::HIDDEN, pthreads::HIDDEN, waits::HIDDEN]
}
