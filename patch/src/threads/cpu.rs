//! The thread pointer, and the switches that only assembly can make.
//!
//! A compiler assumes that the thread pointer never changes inside a function, and keeps the addresses
//! of thread-locals in registers. So the pointer is changed only here, around a call that the compiler
//! cannot see through.

use std::arch::{asm, naked_asm};
use std::ffi::{c_int, c_void};
use std::thread::LocalKey;

/// Whether the kernel lets a program set its own thread pointer, as Linux 5.9 and later do.
pub(super) fn can_set_thread_pointer() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: this has no precondition.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: by the ABI, the first word of a block is its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer
}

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

#[unsafe(naked)]
unsafe extern "C" fn call_on(job: *mut c_void, call: extern "C" fn(*mut c_void), block: usize) {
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
pub(super) unsafe extern "C" fn vanish(saved: *mut usize) {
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
pub(super) unsafe extern "C" fn reappear(saved: *mut c_void) -> c_int {
    naked_asm!("mov rsp, rdi", "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp", "ret")
}
