//! The faults that are no overflow, and pass through its signal handler.
#![allow(unsafe_code)]

use std::os::unix::process::ExitStatusExt;
use std::process::Output;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{mem, ptr};

use libc::{SIGBUS, SIGSEGV, c_int, c_void, siginfo_t};
use withy_harness::{alone, in_child, within_limit};

/// The end of a child that has set `handler` for `signal`, and then raises that in a task.
fn after_fault(signal: c_int, handler: usize, flags: c_int) -> Option<(Option<i32>, Option<i32>)> {
    // SAFETY: each of the handlers ends the process.
    after(signal, handler, flags, move || assert_eq!(unsafe { libc::raise(signal) }, 0))
}

/// The same for any `fault`. The handler's mask has SIGUSR1.
fn after(
    signal: c_int,
    handler: usize,
    flags: c_int,
    fault: impl FnOnce() + Send + 'static,
) -> Option<(Option<i32>, Option<i32>)> {
    let output = in_child(move || {
        // SAFETY: all zeros is a valid `sigaction`, and each caller's handler fits its flags.
        unsafe {
            let mut action =
                libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..mem::zeroed() };
            libc::sigaddset(&mut action.sa_mask, libc::SIGUSR1);
            libc::sigaction(signal, &action, ptr::null_mut());
        }
        withy::run(fault);
    });
    output.map(|Output { status, .. }| (status.code(), status.signal()))
}

#[test]
fn another_fault_kills_the_process_as_it_would_have() {
    let Some(end) = after_fault(SIGSEGV, libc::SIG_DFL, 0) else { return };
    assert_eq!(end, (None, Some(SIGSEGV)));
}

extern "C" fn exit_with(code: c_int) {
    // SAFETY: it may be called in a signal handler.
    unsafe { libc::_exit(code) }
}

#[test]
fn another_fault_reaches_the_plain_handler_that_was_there() {
    let Some(end) = after_fault(SIGBUS, exit_with as *const () as usize, 0) else { return };
    assert_eq!(end, (Some(SIGBUS), None));
}

#[test]
fn another_fault_reaches_the_siginfo_handler_that_was_there() {
    extern "C" fn handler(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
        // SAFETY: a handler with `SA_SIGINFO` is passed a valid one.
        exit_with(unsafe { (*info).si_signo });
    }
    let handler = handler as *const () as usize;
    let Some(end) = after_fault(SIGSEGV, handler, libc::SA_SIGINFO) else { return };
    assert_eq!(end, (Some(SIGSEGV), None));
}

fn touch_a_forbidden_page() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the page is ours, and the fault ends the process.
    unsafe {
        libc::mmap(ptr::null_mut(), 1, libc::PROT_NONE, flags, -1, 0).cast::<u8>().write_volatile(1)
    };
}

#[test]
fn a_handler_that_was_there_for_one_fault_is_called_once_and_the_next_kills() {
    extern "C" fn handler(_: c_int) {
        static CALLED: AtomicBool = AtomicBool::new(false);
        if CALLED.swap(true, SeqCst) {
            exit_with(2);
        }
    }
    let handler = handler as *const () as usize;
    let Some(end) = after(SIGSEGV, handler, libc::SA_RESETHAND, touch_a_forbidden_page) else {
        return;
    };
    assert_eq!(end, (None, Some(SIGSEGV)));
}

const OWN_SIGNAL_IS_BLOCKED: c_int = 16;
const MASK_IS_BLOCKED: c_int = 32;

extern "C" fn exit_with_what_is_blocked(signal: c_int) {
    // SAFETY: all zeros is a valid `sigset_t`, and the calls may be made in a signal handler.
    let [own, masked] = unsafe {
        let mut blocked = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        [signal, libc::SIGUSR1].map(|signal| libc::sigismember(&blocked, signal))
    };
    exit_with(own * OWN_SIGNAL_IS_BLOCKED + masked * MASK_IS_BLOCKED);
}

#[test]
fn the_handler_that_was_there_runs_under_its_own_mask() {
    let handler = exit_with_what_is_blocked as *const () as usize;
    let Some(end) = after(SIGSEGV, handler, 0, touch_a_forbidden_page) else { return };
    assert_eq!(end, (Some(OWN_SIGNAL_IS_BLOCKED + MASK_IS_BLOCKED), None));
}

#[test]
fn a_handler_that_was_there_with_nodefer_runs_with_its_signal_unblocked() {
    let handler = exit_with_what_is_blocked as *const () as usize;
    let Some(end) = after_fault(SIGBUS, handler, libc::SA_NODEFER) else { return };
    assert_eq!(end, (Some(MASK_IS_BLOCKED), None));
}

/// The start, the size and the flags of this thread's stack for signal handlers.
fn signal_stack() -> (*mut c_void, usize, c_int) {
    // SAFETY: all zeros is a valid `stack_t`, and the call only writes to it.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        assert_eq!(libc::sigaltstack(ptr::null(), &mut stack), 0);
        (stack.ss_sp, stack.ss_size, stack.ss_flags)
    }
}

#[test]
fn run_gives_the_thread_its_signal_stack_back() {
    within_limit(|| {
        let before = signal_stack();
        assert_ne!(withy::run(signal_stack), before);
        assert_eq!(signal_stack(), before);
    });
}

#[test]
fn a_handler_can_use_all_of_a_workers_signal_stack() {
    alone(|| {
        withy::run(|| {
            let (start, size, _) = signal_stack();
            // SAFETY: the memory is set aside for handlers, and none is running.
            unsafe { start.write_bytes(0, size) };
        });
    });
}
