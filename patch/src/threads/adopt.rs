//! Adopted threads: std's `pthread_create` that starts a virtual thread, and the calls that end one.
//!
//! An `unsafe fn` here asks of its arguments what the pthread function does. It gives `None` where the
//! call is glibc's to make.

use std::ffi::{c_int, c_void};
use std::{process, ptr, thread};

use libc::{clockid_t, pthread_attr_t, pthread_t, timespec};
use withy_runtime::internal::{self, TlsBlock};

use super::futex::time_until;
use super::process::{Process, may_suspend};
use super::thread::{Origin, VirtualThread};
use super::{glibc, pin};
use crate::mode;

pub(super) type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

pub(super) unsafe fn create(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> Option<c_int> {
    Process::get().filter(|process| process.std_thread.routine == routine as usize)?;
    if let Some(code) = crate::capture::take_start(routine, argument) {
        return Some(code);
    }
    let parent = VirtualThread::current().filter(|it| it.adopts_threads && may_suspend())?;
    if pin::passes_state_on() {
        return None;
    }
    let mut stack_size = 0;
    // SAFETY: std passes attributes, in which it sets only this.
    unsafe { libc::pthread_attr_getstacksize(attributes, &mut stack_size) };
    let Ok(thread) = VirtualThread::new(parent.pool.clone(), Origin::Adopted) else {
        return Some(libc::EAGAIN);
    };
    thread.joinable.set_handle(thread.clone());
    let argument = argument.expose_provenance();
    // SAFETY: this is the call that the creator asked for. std's routine always gives null.
    let body = move || _ = unsafe { routine(ptr::with_exposed_provenance_mut(argument)) };
    // SAFETY: the caller's place for the id, which glibc too fills in before the thread runs. The
    // caller is a virtual thread, and nobody else has the new block.
    let spawned = unsafe {
        id.write(glibc::pthread_of(thread.thread_pointer()));
        mode::unpatched(|| internal::spawn_detached(thread.clone(), stack_size, body))
    };
    if spawned.is_err() {
        drop(thread.joinable.detach());
        return Some(libc::EAGAIN);
    }
    Some(0)
}

/// Joins by the time `deadline` on `clock`, unless that is null. `real` is glibc's form of this call.
pub(super) unsafe fn join(
    id: pthread_t,
    place: *mut *mut c_void,
    clock: clockid_t,
    deadline: *const timespec,
    real: impl FnOnce() -> c_int + Copy,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        join_virtual(id, place, clock, deadline).unwrap_or_else(|| join_real(id, place, real))
    }
}

/// glibc's join waits in the kernel, so a virtual thread has a new real one make the call. The blocking
/// pool would not do: it is bounded, and the thread to be joined may be waiting for a job.
unsafe fn join_real<F>(id: pthread_t, place: *mut *mut c_void, real: F) -> c_int
where
    F: FnOnce() -> c_int + Copy,
{
    struct Call<F>(F);
    // SAFETY: it holds only the call's arguments, which mean the same on any thread.
    unsafe impl<F> Send for Call<F> {}

    if !may_suspend() {
        return real();
    }
    // SAFETY: the caller's arguments.
    let mut code = unsafe { libc::pthread_tryjoin_np(id, place) };
    if code == libc::EBUSY {
        let (call, code) = (Call(real), &mut code);
        let helper = thread::Builder::new().name("withy-join".to_owned());
        let make_call = move || *code = { call }.0();
        let is_refused = thread::scope(|scope| {
            mode::unpatched(|| helper.spawn_scoped(scope, make_call).is_err())
        });
        if is_refused {
            return real();
        }
    }
    code
}

unsafe fn join_virtual(
    id: pthread_t,
    place: *mut *mut c_void,
    clock: clockid_t,
    deadline: *const timespec,
) -> Option<c_int> {
    // SAFETY: the caller's thread and time.
    let (thread, deadline) = unsafe { (VirtualThread::of(id)?, deadline.as_ref()) };
    if thread.is_current() {
        return Some(libc::EDEADLK);
    }
    let limit = deadline.map(|&deadline| time_until(clock, deadline).ok_or(libc::EINVAL));
    match limit.transpose().and_then(|limit| thread.joinable.join(limit)) {
        Ok(_handle) => {
            if !place.is_null() {
                // SAFETY: the caller's place for the result.
                unsafe { place.write(ptr::null_mut()) };
            }
            Some(0)
        }
        Err(code) => Some(code),
    }
}

pub(super) unsafe fn try_join(id: pthread_t, place: *mut *mut c_void) -> Option<c_int> {
    let past = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the caller's arguments.
    let code = unsafe { join_virtual(id, place, libc::CLOCK_MONOTONIC, &past) }?;
    Some(if code == libc::ETIMEDOUT { libc::EBUSY } else { code })
}

pub(super) unsafe fn detach(id: pthread_t) -> Option<c_int> {
    // SAFETY: the caller's thread.
    Some(unsafe { VirtualThread::of(id) }?.joinable.detach().err().unwrap_or(0))
}

/// Makes `call`, which reads a setting of a kernel thread: that of `id` if it is pinned, or else the one
/// that the caller is on.
pub(super) unsafe fn ask_kernel(id: pthread_t, call: impl Fn(pthread_t) -> c_int) -> Option<c_int> {
    // SAFETY: the caller's thread.
    let (thread, layout) = (unsafe { VirtualThread::of(id) }?, Process::get()?.layout);
    mode::unpatched(|| thread.with_kernel_thread(&call))
        .or_else(|| layout.kernel_threads_block().map(glibc::pthread_of).map(call))
}

/// Refuses a call that cannot return.
pub(super) fn refuse_exit(call: &str) -> ! {
    pin::refuse(call);
    process::abort()
}
