//! The hooks on calls that touch what the kernel keeps for each thread.

use std::ffi::{c_char, c_int, c_ulong, c_void};
use std::ptr;

use libc::{clockid_t, cpu_set_t, gid_t, id_t, pid_t, rusage, sched_param, siginfo_t};
use libc::{sigset_t, stack_t, timespec, uid_t};

use crate::interpose::hooks;
use crate::threads::pin::State::{Inherited, Own};
use crate::threads::pin::{self, pinned, pinned_or_code};
use crate::threads::process::{Process, is_virtual, may_suspend};
use crate::threads::{credentials, signals, std_thread};

hooks! {
    // These change nothing, so they leave a caller that is unpatched where it is.
    fn gettid() -> pid_t {
        if true => |real| {
            if is_virtual() { pin::before_gettid() } else { _ = std_thread::count_gettid() }
            real()
        }
    }
    fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
        if clock == libc::CLOCK_THREAD_CPUTIME_ID && may_suspend() => |real| pinned(Own, real)
    }
    fn getrusage(who: c_int, usage: *mut rusage) -> c_int {
        if who == libc::RUSAGE_THREAD && may_suspend() => |real| pinned(Own, real)
    }

    // Sandboxes.
    fn prctl(option: c_int, a: c_ulong, b: c_ulong, c: c_ulong, d: c_ulong) -> c_int {
        if is_virtual() => |real| match pin::state_of_prctl(option) {
            Some(state) => pinned(state, real),
            None => real(),
        }
    }
    fn unshare(flags: c_int) -> c_int { if is_virtual() => |real| pinned(Inherited, real) }
    fn setns(fd: c_int, kind: c_int) -> c_int { if is_virtual() => |real| pinned(Inherited, real) }
    fn personality(domain: c_ulong) -> c_int { if is_virtual() => |real| pinned(Inherited, real) }
    fn setfsuid(user: uid_t) -> c_int { if is_virtual() => |real| pinned(Inherited, real) }
    fn setfsgid(group: gid_t) -> c_int { if is_virtual() => |real| pinned(Inherited, real) }
    fn capset(header: *mut c_void, data: *const c_void) -> c_int {
        if is_virtual() => |real| pinned(Inherited, real)
    }

    // Scheduling. Whoever names its own thread by an id has been pinned by `gettid`.
    fn nice(step: c_int) -> c_int { if is_virtual() => |real| pinned(Inherited, real) }
    fn setpriority(kind: libc::__priority_which_t, id: id_t, priority: c_int) -> c_int {
        if kind == libc::PRIO_PROCESS && is_caller(id as pid_t) => |real| pinned(Inherited, real)
    }
    fn sched_setaffinity(id: pid_t, size: usize, set: *const cpu_set_t) -> c_int {
        if is_caller(id) => |real| pinned(Inherited, real)
    }
    fn sched_setscheduler(id: pid_t, policy: c_int, parameters: *const sched_param) -> c_int {
        if is_caller(id) => |real| pinned(Inherited, real)
    }
    fn sched_setparam(id: pid_t, parameters: *const sched_param) -> c_int {
        if is_caller(id) => |real| pinned(Inherited, real)
    }

    // Signals.
    fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int {
        if !new.is_null() && is_virtual() => |real| pinned(Own, real)
    }
    fn pthread_sigmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
        if !set.is_null() && is_virtual() => |real| signals::change_mask(how, set, real)
    }
    fn sigprocmask(how: c_int, set: *const sigset_t, old: *mut sigset_t) -> c_int {
        if !set.is_null() && is_virtual() => |real| signals::change_mask(how, set, real)
    }
    fn raise(signal: c_int) -> c_int {
        if is_virtual() => |real| { signals::before_raise(signal); real() }
    }
    fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int {
        if is_virtual() => |real| match signals::take_pending(set, ptr::null_mut()) {
            Some(taken) => { signal.write(taken); 0 }
            None => pinned_or_code(Own, real),
        }
    }
    fn sigwaitinfo(set: *const sigset_t, info: *mut siginfo_t) -> c_int {
        if is_virtual() => |real| signals::take_pending(set, info).unwrap_or_else(|| pinned(Own, real))
    }
    fn sigtimedwait(set: *const sigset_t, info: *mut siginfo_t, time: *const timespec) -> c_int {
        if is_virtual() && time.as_ref().is_none_or(|it| (it.tv_sec, it.tv_nsec) != (0, 0)) => |real| {
            signals::take_pending(set, info).unwrap_or_else(|| pinned(Own, real))
        }
    }
    fn sigsuspend(mask: *const sigset_t) -> c_int { if is_virtual() => |real| pinned(Own, real) }
    fn pause() -> c_int { if is_virtual() => |real| pinned(Own, real) }

    // A child's parent is a kernel thread, whose end kills a child that has asked for `PR_SET_PDEATHSIG`.
    fn fork() -> pid_t { if is_virtual() => |real| pinned(Own, real) }
    fn posix_spawn(child: *mut pid_t, path: *const c_char, actions: *const c_void,
                   attributes: *const c_void, arguments: *const c_void, variables: *const c_void) -> c_int {
        if is_virtual() => |real| pinned_or_code(Own, real)
    }
    fn posix_spawnp(child: *mut pid_t, name: *const c_char, actions: *const c_void,
                    attributes: *const c_void, arguments: *const c_void, variables: *const c_void) -> c_int {
        if is_virtual() => |real| pinned_or_code(Own, real)
    }

    // glibc makes these on every thread.
    fn setuid(user: uid_t) -> c_int { if has_blocks() => |real| credentials::change(real) }
    fn setgid(group: gid_t) -> c_int { if has_blocks() => |real| credentials::change(real) }
    fn seteuid(user: uid_t) -> c_int { if has_blocks() => |real| credentials::change(real) }
    fn setegid(group: gid_t) -> c_int { if has_blocks() => |real| credentials::change(real) }
    fn setreuid(user: uid_t, effective: uid_t) -> c_int {
        if has_blocks() => |real| credentials::change(real)
    }
    fn setregid(group: gid_t, effective: gid_t) -> c_int {
        if has_blocks() => |real| credentials::change(real)
    }
    fn setresuid(user: uid_t, effective: uid_t, saved: uid_t) -> c_int {
        if has_blocks() => |real| credentials::change(real)
    }
    fn setresgid(group: gid_t, effective: gid_t, saved: gid_t) -> c_int {
        if has_blocks() => |real| credentials::change(real)
    }
    fn setgroups(count: usize, groups: *const gid_t) -> c_int {
        if has_blocks() => |real| credentials::change(real)
    }
    fn initgroups(user: *const c_char, group: gid_t) -> c_int {
        if has_blocks() => |real| credentials::change(real)
    }
}

fn has_blocks() -> bool {
    Process::get().is_some()
}

/// Whether the caller is a virtual thread, and a call that takes the thread `id` means its kernel thread.
fn is_caller(id: pid_t) -> bool {
    // SAFETY: this has no precondition.
    is_virtual() && (id == 0 || id == unsafe { call_real!(gettid() -> pid_t) })
}
