//! A profiler's walk of the stack, from a signal at every single instruction.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use withy::{Generator, spawn, yield_now};
use withy_harness::{alone, on_kernel_threads, on_workers, skip_if};

static WALKS: AtomicUsize = AtomicUsize::new(0);

#[allow(unsafe_code)]
extern "C" fn walk(_signal: i32) {
    // SAFETY: the buffer has that much room.
    unsafe { libc::backtrace([std::ptr::null_mut(); 128].as_mut_ptr(), 128) };
    WALKS.fetch_add(1, SeqCst);
}

/// Runs `f` with the processor's trap flag set, which raises SIGTRAP after each instruction.
#[allow(unsafe_code)]
fn walk_at_each_instruction(f: impl FnOnce()) {
    /// The flags go through the stack, so this must be a function with unwind information of its own.
    #[unsafe(naked)]
    extern "C" fn flip_trap_flag() {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "pushfq",
            ".cfi_adjust_cfa_offset 8",
            "xor qword ptr [rsp], 0x100",
            "popfq",
            ".cfi_adjust_cfa_offset -8",
            "ret",
            ".cfi_endproc",
        )
    }
    // The first walk loads the unwinder.
    walk(0);
    // SAFETY: the handler only walks and counts.
    unsafe { libc::signal(libc::SIGTRAP, walk as *const () as usize) };
    flip_trap_flag();
    f();
    flip_trap_flag();
}

#[test]
fn the_stack_can_be_walked_at_each_instruction_of_every_kind_of_switch() {
    withy_harness::skip_if!(
        withy_harness::is_sanitized(),
        "backtraces are empty in a sanitized build"
    );
    skip_if!(on_kernel_threads(), "the trap flag would stay with the root's thread");
    alone(|| {
        on_workers(1, || {
            let task = spawn(yield_now);
            let mut numbers = Generator::new(|out| (yield_now(), out.emit(1)).1);
            walk_at_each_instruction(|| {
                assert_eq!((numbers.next(), numbers.next()), (Some(1), None));
                task.join().unwrap();
            });
        });
        assert!(WALKS.load(SeqCst) > 500);
    });
}
