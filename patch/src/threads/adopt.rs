//! Adopted threads: `pthread_create` that starts a virtual thread, and the calls that end one.
//!
//! An `unsafe fn` here asks of its arguments what the pthread function does. It gives `None` where the
//! call is glibc's to make.

use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::{process, ptr, thread};

use libc::{clockid_t, pthread_attr_t, pthread_t, timespec};
use withy_runtime::internal::{self, TlsBlock};

use super::futex::time_until;
use super::glibc;
use super::process::may_suspend;
use super::thread::VirtualThread;
use crate::mode;

pub(super) type Routine = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

unsafe extern "C" {
    fn pthread_attr_getdetachstate(attributes: *const pthread_attr_t, state: *mut c_int) -> c_int;
}

pub(super) unsafe fn create(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> Option<c_int> {
    let parent = VirtualThread::current().filter(|it| it.adopts_threads && may_suspend())?;
    // SAFETY: the caller's attributes.
    let Settings { stack_size, is_detached } = unsafe { Settings::read(attributes) }?;
    let Ok(thread) = VirtualThread::new(parent.pool.clone(), true) else {
        return Some(libc::EAGAIN);
    };
    if !is_detached {
        thread.joinable.set_handle(thread.clone());
    }
    let argument = argument.expose_provenance();
    let body = move || {
        // SAFETY: this is the call that the creator asked for.
        let result = unsafe { routine(ptr::with_exposed_provenance_mut(argument)) };
        if let Some(thread) = VirtualThread::current() {
            thread.joinable.set_result(result);
        }
    };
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

struct Settings {
    stack_size: usize,
    is_detached: bool,
}

impl Settings {
    /// Gives `None` for a thread that brings its own stack, and so has to be real.
    unsafe fn read(attributes: *const pthread_attr_t) -> Option<Self> {
        let (mut stack, mut given_size, mut stack_size, mut state) = (ptr::null_mut(), 0, 0, 0);
        let mut defaults = MaybeUninit::uninit();
        // SAFETY: the attributes are the caller's, or new ones, which own no memory.
        unsafe {
            libc::pthread_attr_init(defaults.as_mut_ptr());
            let attributes = if attributes.is_null() { defaults.as_ptr() } else { attributes };
            libc::pthread_attr_getstack(attributes, &mut stack, &mut given_size);
            libc::pthread_attr_getstacksize(attributes, &mut stack_size);
            pthread_attr_getdetachstate(attributes, &mut state);
        }
        // glibc stores the top of the stack, which is null if none was given.
        let has_stack = !stack.is_null() && stack.addr().wrapping_add(given_size) != 0;
        let is_detached = state == libc::PTHREAD_CREATE_DETACHED;
        (!has_stack).then_some(Self { stack_size, is_detached })
    }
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
        Ok((result, _handle)) => {
            if !place.is_null() {
                // SAFETY: the caller's place for the result.
                unsafe { place.write(result) };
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

/// A signal can go only to a kernel thread. One that a virtual thread sends to itself goes to the
/// kernel thread that it is on, and is handled at once.
pub(super) unsafe fn kill(id: pthread_t, signal: c_int) -> Option<c_int> {
    // SAFETY: the caller's thread.
    unsafe { VirtualThread::of(id) }.filter(|thread| !thread.is_current())?;
    Some(if signal == 0 { 0 } else { refuse("pthread_kill") })
}

/// Fails a call that has no meaning for a virtual thread. Few callers check, so it also says so.
pub(super) fn refuse(call: &str) -> c_int {
    let advice = "start a real thread for this, inside `withy_patch::unpatched`";
    let _ = writeln!(io::stderr(), "withy: {call} does not work on a virtual thread; {advice}");
    libc::ENOTSUP
}

/// The same, for a call that cannot return.
pub(super) fn refuse_exit(call: &str) {
    if VirtualThread::current().is_some() {
        refuse(call);
        process::abort();
    }
}
