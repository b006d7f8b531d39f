//! The hooks on calls that start, end or name a thread.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use libc::{CLOCK_REALTIME, clockid_t, cpu_set_t, pthread_attr_t, pthread_t};
use libc::{sched_param, sigval, timespec};

use crate::interpose::hooks;
use crate::threads::adopt::{self, Routine};
use crate::threads::keys::Destructor;
use crate::threads::pin::State::{Inherited, Own};
use crate::threads::pin::{on_kernel_thread_of, refuse};
use crate::threads::process::{Process, may_suspend};
use crate::threads::thread::VirtualThread;
use crate::threads::{destructors, real_thread, signals};

/// The body of a call that glibc would make on the kernel thread of `$id`.
macro_rules! forward {
    ($state:expr, $name:ident($id:ident $(, $argument:expr)*)) => {
        VirtualThread::of($id).map(|thread| {
            let call = |id: pthread_t| call_real!($name(id $(, $argument)*) -> c_int);
            on_kernel_thread_of(thread, $state, stringify!($name), call)
        })
    };
}

hooks! {
    fn __cxa_thread_atexit_impl(destructor: Destructor, object: *mut c_void,
                                module: *mut c_void) -> c_int {
        if destructors::is_on_ghost() || Process::get().is_some() => |real| {
            let register = || destructors::register(destructor, object, module);
            if destructors::is_on_ghost() { register() } else { real_thread::add_destructor(real, register) }
        }
    }

    fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine,
                      argument: *mut c_void) -> c_int {
        if true => |real| {
            adopt::create(id, attributes, routine, argument)
                .unwrap_or_else(|| real_thread::create(routine as usize, real))
        }
    }
    fn pthread_join(id: pthread_t, result: *mut *mut c_void) -> c_int {
        if is_virtual(id) || may_suspend() => |real| adopt::join(id, result, CLOCK_REALTIME, ptr::null(), real)
    }
    fn pthread_tryjoin_np(id: pthread_t, result: *mut *mut c_void) -> c_int {
        if is_virtual(id) => adopt::try_join(id, result)
    }
    fn pthread_timedjoin_np(id: pthread_t, result: *mut *mut c_void, time: *const timespec) -> c_int {
        if is_virtual(id) || may_suspend() => |real| adopt::join(id, result, CLOCK_REALTIME, time, real)
    }
    fn pthread_clockjoin_np(id: pthread_t, result: *mut *mut c_void, clock: clockid_t,
                            time: *const timespec) -> c_int {
        if is_virtual(id) || may_suspend() => |real| adopt::join(id, result, clock, time, real)
    }
    fn pthread_detach(id: pthread_t) -> c_int { if is_virtual(id) => adopt::detach(id) }
    fn pthread_getattr_np(id: pthread_t, attributes: *mut pthread_attr_t) -> c_int {
        if is_virtual(id) => VirtualThread::of(id).map(|thread| thread.pthread_getattr_np(attributes))
    }
    fn pthread_setname_np(id: pthread_t, name: *const c_char) -> c_int {
        if is_virtual(id) => VirtualThread::of(id).map(|thread| thread.pthread_setname_np(name))
    }
    fn pthread_getname_np(id: pthread_t, buffer: *mut c_char, len: usize) -> c_int {
        if is_virtual(id) => VirtualThread::of(id).map(|thread| thread.pthread_getname_np(buffer, len))
    }

    fn pthread_kill(id: pthread_t, signal: c_int) -> c_int {
        if is_virtual(id) => match id == libc::pthread_self() {
            // glibc asks the kernel for the caller's id.
            true => { signals::before_raise(signal); None }
            false if signal == 0 => Some(0),
            false => forward!(Own, pthread_kill(id, signal)),
        }
    }
    fn pthread_sigqueue(id: pthread_t, signal: c_int, value: sigval) -> c_int {
        if is_virtual(id) => forward!(Own, pthread_sigqueue(id, signal, value))
    }
    fn pthread_getcpuclockid(id: pthread_t, clock: *mut clockid_t) -> c_int {
        if is_virtual(id) => forward!(Own, pthread_getcpuclockid(id, clock))
    }
    fn pthread_setaffinity_np(id: pthread_t, size: usize, set: *const cpu_set_t) -> c_int {
        if is_virtual(id) => forward!(Inherited, pthread_setaffinity_np(id, size, set))
    }
    fn pthread_setschedparam(id: pthread_t, policy: c_int, parameters: *const sched_param) -> c_int {
        if is_virtual(id) => forward!(Inherited, pthread_setschedparam(id, policy, parameters))
    }
    fn pthread_setschedprio(id: pthread_t, priority: c_int) -> c_int {
        if is_virtual(id) => forward!(Inherited, pthread_setschedprio(id, priority))
    }
    // Reading these needs no pinning, since all that are not pinned have the same.
    fn pthread_getaffinity_np(id: pthread_t, size: usize, set: *mut cpu_set_t) -> c_int {
        if is_virtual(id) => adopt::ask_kernel(id, |id| call_real!(pthread_getaffinity_np(id, size, set) -> c_int))
    }
    fn pthread_getschedparam(id: pthread_t, policy: *mut c_int, parameters: *mut sched_param) -> c_int {
        if is_virtual(id) => {
            adopt::ask_kernel(id, |id| call_real!(pthread_getschedparam(id, policy, parameters) -> c_int))
        }
    }

    // These end a thread by unwinding it, which Rust's frames do not allow on any thread.
    fn pthread_cancel(id: pthread_t) -> c_int { if is_virtual(id) => Some(refuse("pthread_cancel")) }
    fn pthread_exit(result: *mut c_void) -> ! {
        if VirtualThread::current().is_some() => |_real| adopt::refuse_exit("pthread_exit")
    }
    fn thrd_exit(result: c_int) -> ! {
        if VirtualThread::current().is_some() => |_real| adopt::refuse_exit("thrd_exit")
    }
}

/// # Safety
///
/// `id` is a valid thread.
#[inline]
unsafe fn is_virtual(id: pthread_t) -> bool {
    // SAFETY: the caller's promise.
    unsafe { VirtualThread::of(id) }.is_some()
}
