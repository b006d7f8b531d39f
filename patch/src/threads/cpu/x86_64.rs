//! The x86-64 half of `cpu`. The thread pointer is the base of the FS segment.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};

/// What glibc registers its rseq areas with.
pub(crate) const RSEQ_SIGNATURE: usize = 0x5305_3053;

/// Whether the kernel lets a program set its own thread pointer, as Linux 5.9 and later do.
pub(crate) fn can_set_thread_pointer() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: this has no precondition.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn call_on(
    job: *mut c_void,
    call: extern "C" fn(*mut c_void),
    block: usize,
) {
    naked_asm!(
        "push rbx",
        "rdfsbase rbx",
        "wrfsbase rdx",
        "call rsi",
        "wrfsbase rbx",
        "pop rbx",
        "ret",
    )
}

/// Saves the callee-saved registers on the stack and the stack pointer in `saved`, and ends the kernel
/// thread. It returns when another kernel thread calls [`reappear`] with that stack pointer.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn vanish(saved: *mut usize) {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "mov [rdi], rsp",
        "xor edi, edi",
        "mov eax, {exit}",
        "syscall",
        "ud2",
        exit = const libc::SYS_exit,
    )
}

/// Returns from the [`vanish`] that saved this stack pointer. It is `clone`'s start routine.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn reappear(saved: *mut c_void) -> c_int {
    naked_asm!("mov rsp, rdi", "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp", "ret")
}
