//! Starting a real thread beside virtual ones, which must not get in its way.

use std::ffi::c_int;
use std::thread;
use std::time::Duration;

use withy_runtime::internal;

use super::process::Process;
use super::slots::FIRST_ID;
use super::{courier, ghost, pin, std_thread};
use crate::{loader, mode};

/// Makes `create`, a call of `pthread_create`.
pub(super) fn create(routine: usize, create: impl Fn() -> c_int) -> c_int {
    std_thread::note_routine(routine);
    let Some(process) = Process::get().filter(|_| !ghost::is_start_routine(routine)) else {
        return create();
    };
    // The runtime's threads serve everyone, so they must not inherit one thread's sandbox or priority.
    let is_for_runtime = pin::passes_state_on() && internal::mode().is_none();
    let create = || match is_for_runtime {
        // SAFETY: the call's arguments mean the same on any thread, and the caller is a pinned thread's.
        true => unsafe { courier::run_errand(process, &create) },
        false => create(),
    };
    match create() {
        // Near a limit on threads, the making of blocks may have taken the room for a moment.
        libc::EAGAIN => mode::unpatched(|| {
            process.slots.with(|slots| slots.leaving.retry_if_refused(libc::EAGAIN, create))
        }),
        code => code,
    }
}

/// Registers a destructor of a thread-local, which std does at the start of each thread.
///
/// `with_glibc` takes the loader's lock. A virtual thread that has that lock may be waiting for this very
/// thread, to pin itself or to have its worker go on. So withy's own threads then use `with_withy`.
pub(super) fn add_destructor(
    with_glibc: impl Fn() -> c_int,
    with_withy: impl FnOnce() -> c_int,
) -> c_int {
    loop {
        if let Some(code) = loader::try_with_lock(&with_glibc) {
            return code;
        } else if !is_withys() {
            return with_glibc();
        } else if loader::owner().is_some_and(|id| id as u32 >= FIRST_ID) {
            return with_withy();
        }
        mode::unpatched(|| thread::sleep(Duration::from_micros(50)));
    }
}

fn is_withys() -> bool {
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes no more than 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"withy-")
}
