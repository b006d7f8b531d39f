//! The AArch64 half of `cpu`. The thread pointer is the register `TPIDR_EL0`.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};

/// What glibc registers its rseq areas with.
pub(crate) const RSEQ_SIGNATURE: usize = 0xd428_bc00;

pub(crate) fn can_set_thread_pointer() -> bool {
    true
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn call_on(
    job: *mut c_void,
    call: extern "C" fn(*mut c_void),
    block: usize,
) {
    naked_asm!(
        "stp x19, lr, [sp, -16]!",
        "mrs x19, tpidr_el0",
        "msr tpidr_el0, x2",
        "blr x1",
        "msr tpidr_el0, x19",
        "ldp x19, lr, [sp], 16",
        "ret",
    )
}

/// Saves the callee-saved registers on the stack and the stack pointer in `saved`, and ends the kernel
/// thread. It returns when another kernel thread calls [`reappear`] with that stack pointer.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn vanish(saved: *mut usize) {
    naked_asm!(
        "sub sp, sp, 160",
        "stp x19, x20, [sp]; stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]",
        "stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp fp, lr, [sp, 80]",
        "stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]",
        "stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]",
        "mov x9, sp",
        "str x9, [x0]",
        "mov x0, 0",
        "mov x8, {exit}",
        "svc 0",
        "udf 0",
        exit = const libc::SYS_exit,
    )
}

/// Returns from the [`vanish`] that saved this stack pointer. It is `clone`'s start routine.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn reappear(saved: *mut c_void) -> c_int {
    naked_asm!(
        // `clone` makes an indirect call, which branch protection lets land only on this instruction.
        "bti c",
        "mov sp, x0",
        "ldp x19, x20, [sp]; ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]",
        "ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp fp, lr, [sp, 80]",
        "ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]",
        "ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]",
        "add sp, sp, 160",
        "ret",
    )
}
