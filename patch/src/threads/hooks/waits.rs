//! The hooks on calls that wait: those that yield, and those that block a kernel thread.

use std::ffi::{c_int, c_long, c_uint};
use std::ptr;
use std::time::Duration;

use libc::{clockid_t, epoll_event, off64_t, sem_t, sigset_t, timespec};
use libc::{pthread_barrier_t, pthread_cond_t, pthread_mutex_t, pthread_rwlock_t};

use crate::descriptor::from_timespec;
use crate::interpose::{hooks, report};
use crate::threads::c_locks::{self, as_real_owner, blocking, lock_after};
use crate::threads::c_locks::{needs_care, needs_real_owner};
use crate::threads::process::{Process, is_virtual, may_suspend};
use crate::threads::{epoll, futex, pin, signals};

hooks! {
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long {
        if Process::get().is_some() => |real| match number {
            libc::SYS_futex => futex([a, b, c, d, e, f]),
            _ if !is_virtual() => real(),
            libc::SYS_rt_sigprocmask if b != 0 => {
                signals::change_mask(a as c_int, ptr::with_exposed_provenance(b), real)
            }
            _ => match pin::state_of_call(number, a) {
                Some(state) => pin::pinned(state, real),
                None => real(),
            },
        }
    }
    fn sched_yield() -> c_int {
        if may_suspend() => |_real| report(-1, || { withy_runtime::yield_now(); Ok(0) })
    }

    fn epoll_wait(fd: c_int, events: *mut epoll_event, room: c_int, millis: c_int) -> c_int {
        if may_suspend() => epoll_wait_for(fd, events, room, from_millis(millis), ptr::null())
    }
    fn epoll_pwait(fd: c_int, events: *mut epoll_event, room: c_int, millis: c_int,
                   mask: *const sigset_t) -> c_int {
        if may_suspend() => epoll_wait_for(fd, events, room, from_millis(millis), mask)
    }
    fn epoll_pwait2(fd: c_int, events: *mut epoll_event, room: c_int, time: *const timespec,
                    mask: *const sigset_t) -> c_int {
        if may_suspend() => match time.as_ref().copied().map(from_timespec) {
            Some(None) => None,
            limit => epoll_wait_for(fd, events, room, limit.flatten(), mask),
        }
    }

    fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
        if needs_care(mutex) && is_virtual() => |real| c_locks::lock_mutex(mutex, real)
    }
    fn pthread_mutex_timedlock(mutex: *mut pthread_mutex_t, time: *const timespec) -> c_int {
        if needs_care(mutex) && is_virtual() => |real| c_locks::lock_mutex(mutex, real)
    }
    fn pthread_mutex_clocklock(mutex: *mut pthread_mutex_t, clock: clockid_t,
                               time: *const timespec) -> c_int {
        if needs_care(mutex) && is_virtual() => |real| c_locks::lock_mutex(mutex, real)
    }
    fn pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int {
        if needs_real_owner(mutex) && is_virtual() => |real| as_real_owner(real)
    }
    fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int {
        if needs_real_owner(mutex) && is_virtual() => |real| pin::as_kernel_thread(real)
    }
    fn pthread_cond_wait(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int {
        if is_virtual() => |real| c_locks::wait_with(mutex, real)
    }
    fn pthread_cond_timedwait(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t,
                              time: *const timespec) -> c_int {
        if is_virtual() => |real| c_locks::wait_with(mutex, real)
    }
    fn pthread_cond_clockwait(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t,
                              clock: clockid_t, time: *const timespec) -> c_int {
        if is_virtual() => |real| c_locks::wait_with(mutex, real)
    }
    fn pthread_rwlock_rdlock(lock: *mut pthread_rwlock_t) -> c_int {
        if is_virtual() => |real| lock_after(|| libc::pthread_rwlock_tryrdlock(lock) == 0, real)
    }
    fn pthread_rwlock_wrlock(lock: *mut pthread_rwlock_t) -> c_int {
        if is_virtual() => |real| lock_after(|| libc::pthread_rwlock_trywrlock(lock) == 0, real)
    }
    fn pthread_barrier_wait(barrier: *mut pthread_barrier_t) -> c_int {
        if is_virtual() => |real| blocking(real)
    }
    fn sem_wait(semaphore: *mut sem_t) -> c_int {
        if is_virtual() => |real| lock_after(|| libc::sem_trywait(semaphore) == 0, real)
    }
    fn sem_timedwait(semaphore: *mut sem_t, time: *const timespec) -> c_int {
        if is_virtual() => |real| lock_after(|| libc::sem_trywait(semaphore) == 0, real)
    }
    fn sem_clockwait(semaphore: *mut sem_t, clock: clockid_t, time: *const timespec) -> c_int {
        if is_virtual() => |real| lock_after(|| libc::sem_trywait(semaphore) == 0, real)
    }

    fn flock(fd: c_int, operation: c_int) -> c_int {
        if operation & libc::LOCK_NB == 0 && is_virtual() => |real| c_locks::flock(fd, operation, real)
    }
    fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int {
        if waits_for_lock(command) => |_real| {
            c_locks::lock_range(command, |command| call_real!(fcntl(fd, command, argument) -> c_int))
        }
    }
    fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int {
        if waits_for_lock(command) => |_real| libc::fcntl(fd, command, argument)
    }
    fn fsync(fd: c_int) -> c_int { if is_virtual() => |real| blocking(real) }
    fn fdatasync(fd: c_int) -> c_int { if is_virtual() => |real| blocking(real) }
    fn sync_file_range(fd: c_int, offset: off64_t, len: off64_t, flags: c_uint) -> c_int {
        if is_virtual() => |real| blocking(real)
    }
}

#[inline]
fn waits_for_lock(command: c_int) -> bool {
    matches!(command, libc::F_SETLKW | libc::F_OFD_SETLKW) && is_virtual()
}

#[inline(never)]
unsafe fn futex(arguments: [usize; 6]) -> c_long {
    let [address, operation, value, time, other_address, bits] = arguments;
    let (operation, value, bits) = (operation as c_int, value as u32, bits as u32);
    let call = futex::Call { address, operation, value, time, other_address, bits };
    // SAFETY: these are the caller's arguments.
    let kernel = |value: u32| unsafe {
        call_real!(syscall(libc::SYS_futex, address, operation, value, time, other_address, bits) -> c_long)
    };
    // SAFETY: as above.
    Process::get().map_or_else(|| kernel(value), |process| unsafe { call.make(process, kernel) })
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
    (limit != Some(Duration::ZERO)).then(|| report(-1, wait))
}
