//! The functions that stand in for libc's for the sake of virtual threads. In a process that runs none,
//! each tests one word and calls the real function.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::time::Duration;
use std::{mem, ptr};

use libc::{CLOCK_REALTIME, clockid_t, epoll_event, gid_t, sigset_t, sigval, timespec, uid_t};
use libc::{pthread_attr_t, pthread_key_t, pthread_mutexattr_t, pthread_t};

use super::adopt::{self, Routine, refuse};
use super::destructors::{self, Destructor};
use super::process::{Process, may_suspend};
use super::thread::VirtualThread;
use super::{credentials, epoll, futex};
use crate::descriptor::from_timespec;
use crate::interpose::{hooks, report};

/// The two kinds of row. One names the real function, and decides for itself whether to call it. The
/// other gives an `Option`, which is `None` to have it called.
macro_rules! body {
    ($real:ident, $result:ty, |$name:ident| $call:expr) => {{
        let $name = $real;
        #[allow(unused_unsafe)]
        // SAFETY: the row asks of its arguments what libc's function does.
        unsafe {
            $call
        }
    }};
    ($real:ident, $result:ty, $call:expr) => {
        body!($real, $result, |real| $call.unwrap_or_else(real))
    };
}

/// Each row decides for itself.
macro_rules! applies {
    ($($row:tt)*) => {
        true
    };
}

hooks! {
    // It is variadic. On x86-64 and AArch64 Linux that passes integers as any call does, and spare ones are ignored.
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        Process::get().filter(|_| number == libc::SYS_futex).map(|it| futex(it, [a, b, c, d, e, f]))
    }
    fn sched_yield() -> c_int {
        may_suspend().then(|| report(-1, || { withy_runtime::yield_now(); Ok(0) }))
    }

    fn epoll_wait(fd: c_int, events: *mut epoll_event, room: c_int, millis: c_int) -> c_int {
        epoll_wait_for(fd, events, room, from_millis(millis), ptr::null())
    }
    fn epoll_pwait(fd: c_int, events: *mut epoll_event, room: c_int, millis: c_int,
                   mask: *const sigset_t) -> c_int {
        epoll_wait_for(fd, events, room, from_millis(millis), mask)
    }
    fn epoll_pwait2(fd: c_int, events: *mut epoll_event, room: c_int, time: *const timespec,
                    mask: *const sigset_t) -> c_int {
        match may_suspend().then(|| time.as_ref().copied().map(from_timespec)) {
            None | Some(Some(None)) => None,
            Some(limit) => epoll_wait_for(fd, events, room, limit.flatten(), mask),
        }
    }

    fn __cxa_thread_atexit_impl(destructor: Destructor, object: *mut c_void,
                                module: *mut c_void) -> c_int {
        destructors::is_on_ghost().then(|| destructors::register(destructor, object, module))
    }
    fn pthread_key_create(key: *mut pthread_key_t, destructor: Option<Destructor>) -> c_int {
        |real| note_key(real(), key, destructor)
    }
    fn tss_create(key: *mut pthread_key_t, destructor: Option<Destructor>) -> c_int {
        |real| note_key(real(), key, destructor)
    }
    fn pthread_setspecific(key: pthread_key_t, value: *const c_void) -> c_int {
        |real| { destructors::note_value(key, value); real() }
    }
    fn tss_set(key: pthread_key_t, value: *const c_void) -> c_int {
        |real| { destructors::note_value(key, value); real() }
    }

    fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine,
                      argument: *mut c_void) -> c_int {
        adopt::create(id, attributes, routine, argument)
    }
    fn pthread_join(id: pthread_t, result: *mut *mut c_void) -> c_int {
        |real| adopt::join(id, result, CLOCK_REALTIME, ptr::null(), real)
    }
    fn pthread_tryjoin_np(id: pthread_t, result: *mut *mut c_void) -> c_int {
        adopt::try_join(id, result)
    }
    fn pthread_timedjoin_np(id: pthread_t, result: *mut *mut c_void, time: *const timespec) -> c_int {
        |real| adopt::join(id, result, CLOCK_REALTIME, time, real)
    }
    fn pthread_clockjoin_np(id: pthread_t, result: *mut *mut c_void, clock: clockid_t,
                            time: *const timespec) -> c_int {
        |real| adopt::join(id, result, clock, time, real)
    }
    fn pthread_detach(id: pthread_t) -> c_int { adopt::detach(id) }
    fn pthread_getattr_np(id: pthread_t, attributes: *mut pthread_attr_t) -> c_int {
        VirtualThread::of(id).map(|thread| thread.pthread_getattr_np(attributes))
    }
    fn pthread_setname_np(id: pthread_t, name: *const c_char) -> c_int {
        VirtualThread::of(id).map(|thread| thread.pthread_setname_np(name))
    }
    fn pthread_getname_np(id: pthread_t, buffer: *mut c_char, len: usize) -> c_int {
        VirtualThread::of(id).map(|thread| thread.pthread_getname_np(buffer, len))
    }

    // What cannot be faked.
    fn pthread_kill(id: pthread_t, signal: c_int) -> c_int { adopt::kill(id, signal) }
    fn pthread_sigqueue(id: pthread_t, signal: c_int, value: sigval) -> c_int {
        VirtualThread::of(id).map(|_| refuse("pthread_sigqueue"))
    }
    fn pthread_cancel(id: pthread_t) -> c_int {
        VirtualThread::of(id).map(|_| refuse("pthread_cancel"))
    }
    fn pthread_exit(result: *mut c_void) -> ! { |real| { adopt::refuse_exit("pthread_exit"); real() } }
    fn thrd_exit(result: c_int) -> ! { |real| { adopt::refuse_exit("thrd_exit"); real() } }
    fn pthread_mutexattr_setprotocol(attributes: *mut pthread_mutexattr_t, protocol: c_int) -> c_int {
        VirtualThread::current()
            .filter(|_| matches!(protocol, libc::PTHREAD_PRIO_INHERIT | libc::PTHREAD_PRIO_PROTECT))
            .map(|_| refuse("a mutex with a priority protocol"))
    }

    fn setuid(user: uid_t) -> c_int { |real| credentials::change(real) }
    fn setgid(group: gid_t) -> c_int { |real| credentials::change(real) }
    fn seteuid(user: uid_t) -> c_int { |real| credentials::change(real) }
    fn setegid(group: gid_t) -> c_int { |real| credentials::change(real) }
    fn setreuid(user: uid_t, effective: uid_t) -> c_int { |real| credentials::change(real) }
    fn setregid(group: gid_t, effective: gid_t) -> c_int { |real| credentials::change(real) }
    fn setresuid(user: uid_t, effective: uid_t, saved: uid_t) -> c_int {
        |real| credentials::change(real)
    }
    fn setresgid(group: gid_t, effective: gid_t, saved: gid_t) -> c_int {
        |real| credentials::change(real)
    }
    fn setgroups(count: usize, groups: *const gid_t) -> c_int { |real| credentials::change(real) }
    fn initgroups(user: *const c_char, group: gid_t) -> c_int { |real| credentials::change(real) }
}

#[inline(never)]
unsafe fn futex(process: &Process, arguments: [usize; 6]) -> c_long {
    type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;
    let [address, operation, value, time, other_address, bits] = arguments;
    let (operation, value, bits) = (operation as c_int, value as u32, bits as u32);
    let call = futex::Call { address, operation, value, time, other_address, bits };
    // SAFETY: this is the signature of libc's function, and these are the caller's arguments.
    unsafe {
        let real = mem::transmute::<*mut c_void, Syscall>(real::syscall.address());
        call.make(process, |value| {
            real(libc::SYS_futex, address, operation, value, time, other_address, bits)
        })
    }
}

/// A negative count is no limit.
fn from_millis(millis: c_int) -> Option<Duration> {
    millis.try_into().ok().map(Duration::from_millis)
}

#[inline]
unsafe fn epoll_wait_for(
    fd: c_int,
    events: *mut epoll_event,
    room: c_int,
    limit: Option<Duration>,
    mask: *const sigset_t,
) -> Option<c_int> {
    // SAFETY: the caller's arguments.
    let wait = || unsafe { epoll::wait(fd, events, room, limit, mask) };
    (may_suspend() && limit != Some(Duration::ZERO)).then(|| report(-1, wait))
}

/// Passes on `code`, which is zero if a key was made.
unsafe fn note_key(
    code: c_int,
    key: *const pthread_key_t,
    destructor: Option<Destructor>,
) -> c_int {
    if code == 0 {
        // SAFETY: the real function has written the key.
        destructors::note_key(unsafe { key.read() }, destructor);
    }
    code
}
