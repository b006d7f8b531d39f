//! Making the child of a fork an ordinary process with one real thread.

use std::cell::Cell;
use std::io;

use super::process::Process;
use super::{cpu, destructors, glibc};
use crate::loader;

thread_local! {
    /// The block that the forking kernel thread was started with, if it forks on another.
    static HOST: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) fn add_handlers() -> io::Result<()> {
    // SAFETY: the handlers take no lock, and make only system calls.
    glibc::check(unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) })
}

extern "C" fn before() {
    let process = Process::get().filter(|_| destructors::is_on_ghost());
    HOST.set(process.and_then(|process| process.layout.kernel_threads_block()));
}

extern "C" fn in_child() {
    const RSEQ_FLAG_UNREGISTER: usize = 1;
    let Some(process) = Process::withdraw() else { return };
    // SAFETY: this is the child, and the self-test has found the loader's locks.
    unsafe { loader::free_list_lock() };
    // The kernel goes on writing the processor's number into the host's block, which glibc now takes for
    // a dead thread's, and will use again or unmap.
    if let (Some(host), Some(rseq)) = (HOST.get(), process.layout.rseq) {
        let area = host.wrapping_add_signed(rseq.offset);
        // SAFETY: the kernel only compares these with what was registered.
        unsafe {
            libc::syscall(libc::SYS_rseq, area, rseq.len, RSEQ_FLAG_UNREGISTER, cpu::RSEQ_SIGNATURE)
        };
    }
}
