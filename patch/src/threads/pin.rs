//! Pinning: a virtual thread that touches what the kernel keeps for each thread first moves to a kernel
//! thread of its own. It stays there, and that thread ends with it.

use std::cell::Cell;
use std::ffi::{c_int, c_long};
use std::io::{self, Write};
use std::{mem, ptr, thread};

use libc::pthread_t;
use withy_runtime::internal;

use super::process::Process;
use super::thread::VirtualThread;
use super::{cpu, glibc, std_thread};
use crate::interpose::{errno, set_errno};
use crate::{handlers, mode};

/// Who has the state that a call touches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// The caller alone, as with a signal stack.
    Own,
    /// Also the threads that it starts, as with a seccomp filter. Those are therefore real from then on.
    Inherited,
}

thread_local! {
    /// The block that the caller's own kernel thread was started with, once it is pinned.
    static HOST: Cell<Option<usize>> = const { Cell::new(None) };
    /// Whether the kernel thread has [`State::Inherited`]. It is set in both of a pinned thread's blocks.
    static PASSES_STATE_ON: Cell<bool> = const { Cell::new(false) };
}

/// Pins the caller, which is a virtual thread. It fails if the system has no thread to spare.
///
/// The caller cannot move in a signal handler, or in an allocator that the runtime has called. There it fails
/// for [`State::Inherited`], and otherwise does nothing.
pub(super) fn pin(state: State) -> io::Result<()> {
    let (Some(process), Some(thread)) = (Process::get(), VirtualThread::current()) else {
        return Ok(());
    };
    if HOST.get().is_none() && internal::mode().is_some() && !is_in_signal_handler() {
        let before = errno();
        internal::pin()?;
        HOST.set(process.layout.kernel_threads_block());
        thread.set_kernel_thread(HOST.get().map(glibc::pthread_of));
        set_errno(before);
    }
    if state == State::Inherited {
        if !internal::is_pinned() {
            return Err(io::Error::other("the setting would go to a thread that others share"));
        }
        PASSES_STATE_ON.set(true);
        as_kernel_thread(|| PASSES_STATE_ON.set(true));
    }
    Ok(())
}

fn is_in_signal_handler() -> bool {
    // SAFETY: zeros are a valid record, which the call fills in.
    let is_on_signal_stack = unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack) == 0 && stack.ss_flags & libc::SS_ONSTACK != 0
    };
    handlers::is_running() || is_on_signal_stack || internal::is_in_fault_handler()
}

/// Whether a thread that the caller starts inherits a setting that the workers lack.
pub(super) fn passes_state_on() -> bool {
    PASSES_STATE_ON.get()
}

/// Pins the caller and makes `call`, which reports through `errno`.
pub(super) fn pinned<T: From<i8>>(state: State, call: impl FnOnce() -> T) -> T {
    match pin(state) {
        Ok(()) => call(),
        Err(_) => (set_errno(libc::EAGAIN), T::from(-1)).1,
    }
}

/// The same, for a `call` that gives an error's number.
pub(super) fn pinned_or_code(state: State, call: impl FnOnce() -> c_int) -> c_int {
    pin(state).map_or(libc::EAGAIN, |()| call())
}

/// Makes `call` as the caller's kernel thread, if it has one of its own: with that thread's id and its list
/// of robust mutexes, which are the ones that the kernel knows.
pub(super) fn as_kernel_thread<T>(call: impl FnOnce() -> T) -> T {
    match HOST.get() {
        // SAFETY: only this kernel thread runs on its own block, where no hook suspends anything.
        Some(block) => unsafe { cpu::on_block(block, call) },
        None => call(),
    }
}

/// Makes a pthread call that concerns the kernel thread of `thread`. The caller can pin only itself.
pub(super) fn on_kernel_thread_of(
    thread: &VirtualThread,
    state: State,
    name: &str,
    call: impl FnOnce(pthread_t) -> c_int,
) -> c_int {
    if thread.is_current() && pin(state).is_err() {
        return libc::EAGAIN;
    }
    mode::unpatched(|| thread.with_kernel_thread(call)).unwrap_or_else(|| refuse(name))
}

/// Fails a call that only a kernel thread can be the subject of. Few callers check, so it also says so.
pub(super) fn refuse(call: &str) -> c_int {
    let advice = "start a real thread for this, inside `withy::unpatched`";
    let _ = writeln!(io::stderr(), "withy: {call} does not work on a virtual thread; {advice}");
    libc::ENOTSUP
}

/// An id is of use only if it stays the caller's. But std asks for one at the start of each thread and at
/// each panic, only to print it.
pub(super) fn before_gettid() {
    if crate::capture::is_starting() {
        return;
    }
    let (process, thread) = (Process::get(), VirtualThread::current());
    let calls_of_std = process.filter(|_| thread.is_some_and(|it| it.is_adopted));
    let calls_of_std = calls_of_std.map_or(0, |process| process.std_thread.gettid_calls);
    if std_thread::count_gettid() >= calls_of_std && !thread::panicking() && mode::is_patched() {
        // `gettid` cannot fail.
        let _ = pin(State::Own);
    }
}

/// What a system call touches of the calling thread, if anything. `first` is its first argument.
#[inline]
#[expect(non_upper_case_globals, reason = "libc names them so")]
#[rustfmt::skip]
pub(super) fn state_of_call(number: c_long, first: usize) -> Option<State> {
    use libc::*;
    match number {
        SYS_prctl => state_of_prctl(first as c_int),
        SYS_sigaltstack => (first != 0).then_some(State::Own),
        SYS_gettid => mode::is_patched().then_some(State::Own),
        SYS_rt_sigtimedwait | SYS_rt_sigsuspend | SYS_set_robust_list | SYS_ptrace
        | SYS_perf_event_open | SYS_io_uring_setup | SYS_io_uring_enter => Some(State::Own),
        SYS_seccomp | SYS_landlock_restrict_self | SYS_unshare | SYS_setns | SYS_personality
        | SYS_setpriority | SYS_ioprio_set | SYS_set_mempolicy | SYS_sched_setaffinity
        | SYS_sched_setscheduler | SYS_sched_setparam | SYS_sched_setattr | SYS_capset
        | SYS_setfsuid | SYS_setfsgid | SYS_setuid | SYS_setgid | SYS_setreuid | SYS_setregid
        | SYS_setresuid | SYS_setresgid | SYS_setgroups => Some(State::Inherited),
        _ => None,
    }
}

#[inline]
pub(super) fn state_of_prctl(option: c_int) -> Option<State> {
    const PR_SET_SPECULATION_CTRL: c_int = 53;
    const PR_SET_IO_FLUSHER: c_int = 57;
    use libc::*;
    match option {
        PR_SET_PDEATHSIG => Some(State::Own),
        PR_SET_SECCOMP
        | PR_SET_NO_NEW_PRIVS
        | PR_SET_KEEPCAPS
        | PR_SET_SECUREBITS
        | PR_CAPBSET_DROP
        | PR_CAP_AMBIENT
        | PR_SET_TIMERSLACK
        | PR_SET_TSC
        | PR_SET_SPECULATION_CTRL
        | PR_SET_IO_FLUSHER => Some(State::Inherited),
        _ => None,
    }
}
