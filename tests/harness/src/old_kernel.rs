//! Mocks of older kernels, for the calling thread and those that it starts. An emulator has no seccomp.
#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

/// Before Linux 6.13, each guard page takes a mapping of its own.
pub fn without_guard_markers() {
    const MADV_GUARD_INSTALL: u32 = 102;
    reject(libc::SYS_madvise, 2, MADV_GUARD_INSTALL);
}

/// Before Linux 6.4, the kernel gives the auxiliary vector only through `/proc`.
pub fn without_pr_get_auxv() {
    reject(libc::SYS_prctl, 0, u32::from_be_bytes(*b"AUXV"));
}

/// A container's usual filter forbids io_uring. One that comes later finds the ring set up already.
pub fn without_io_uring() {
    for call in [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter] {
        reject_if(call, offset_of!(seccomp_data, nr), call as u32);
    }
}

/// A kernel that is built without checkpoint and restore does not say which word a thread's end clears.
pub fn without_pr_get_tid_address() {
    reject(libc::SYS_prctl, 0, libc::PR_GET_TID_ADDRESS as u32);
}

/// Makes the system call fail with `EINVAL` whenever its argument number `index` is `value`.
fn reject(call: libc::c_long, index: usize, value: u32) {
    reject_if(call, offset_of!(seccomp_data, args) + index * size_of::<u64>(), value);
}

/// The same, for the word at `offset` in `seccomp_data`.
fn reject_if(call: libc::c_long, offset: usize, value: u32) {
    let step = |code: u32, k: u32| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32);
    let skip_unless = |k, steps| sock_filter { jf: steps, ..step(BPF_JMP | BPF_JEQ, k) };
    let mut steps = [
        load(offset_of!(seccomp_data, nr)),
        skip_unless(call as u32, 3),
        load(offset),
        skip_unless(value, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which lives through the call.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) == 0
    };
    assert!(installed, "cannot install a seccomp filter: {}", io::Error::last_os_error());
}
