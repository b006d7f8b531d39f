//! Checks what this folder assumes about the processor, the kernel and glibc, by taking one block
//! through its whole life. The hooks are not on yet, and nothing is left behind by a failure but memory.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{io, ptr};

use super::ghost::{self, Ghost};
use super::glibc::{self, Layout, unsupported};
use super::process::Process;
use super::std_thread::StdThread;
use super::{cpu, destructors};
use crate::{interpose, loader};

pub(super) fn run() -> io::Result<Process> {
    super::hooks::tables().into_iter().try_for_each(interpose::check).map_err(unsupported)?;
    glibc::check_version()?;
    if !cpu::can_set_thread_pointer() {
        return Err(unsupported("they need the FSGSBASE instructions, and Linux 5.9 or later"));
    }
    StdThread::watch(|std_thread| {
        ghost::block_signals();
        let process = Process::new(Layout::find()?, std_thread);
        // SAFETY: both are as glibc gives them.
        let has_locks =
            unsafe { loader::find_locks(glibc::symbol(c"_rtld_global")?, process.layout.id) };
        ensure(has_locks, "the loader's locks cannot be found")?;
        destructors::set_up()?;
        try_a_block(&process).map(|()| process)
    })?
}

fn ensure(holds: bool, assumption: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(unsupported(format!("with this glibc, {assumption}"))) }
}

fn try_a_block(process: &Process) -> io::Result<()> {
    let mut ghost = ghost::make(process, 1)?.remove(0);
    ensure(ghost.stack_left() >= libc::PTHREAD_STACK_MIN, "a block is larger than expected")?;
    // The second round finds what the first one left. Another thread's `dlopen` may rule it out.
    for _ in 0..2 {
        // SAFETY: the block is this thread's alone, and each round runs its destructors.
        unsafe {
            if !ghost.refresh() {
                break;
            }
            cpu::on_block(ghost.thread_pointer(), || {
                check_identity(&ghost)?;
                check_thread_locals()?;
                ghost.note_used();
                io::Result::Ok(())
            })?;
        }
    }
    ensure(ghost::free(process, vec![ghost]).is_empty(), "a block cannot be given back")
}

fn check_identity(ghost: &Ghost) -> io::Result<()> {
    let mut clock = 0;
    // SAFETY: the only memory that is passed is `clock`.
    let (own, processor) = unsafe {
        libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock);
        (libc::pthread_self(), libc::sched_getcpu())
    };
    ensure(glibc::block_of(own) == ghost.thread_pointer(), "a pthread_t names no block")?;
    // The kernel's ABI builds a thread's clock from its id.
    ensure(!(clock >> 3) as u32 == ghost.id(), "a block does not take the id that it is given")?;
    ensure(processor >= 0, "sched_getcpu fails on a block")?;
    ensure(destructors::is_on_ghost(), "thread-locals have no fixed place in a block")
}

fn check_thread_locals() -> io::Result<()> {
    static DESTROYED: AtomicU32 = AtomicU32::new(0);
    struct Probe(Cell<bool>);
    impl Drop for Probe {
        fn drop(&mut self) {
            DESTROYED.fetch_add(1, SeqCst);
        }
    }
    extern "C" fn destroy_value(_: *mut c_void) {
        DESTROYED.fetch_add(1, SeqCst);
    }
    thread_local!(static IS_FRESH: Probe = const { Probe(Cell::new(true)) });

    let is_fresh = IS_FRESH.try_with(|probe| probe.0.replace(false)) == Ok(true);
    ensure(is_fresh, "the thread-locals of a block do not start fresh")?;
    let mut key = 0;
    // SAFETY: the key is this function's own, and its value is never read.
    unsafe {
        glibc::check(libc::pthread_key_create(&mut key, Some(destroy_value)))?;
        libc::pthread_setspecific(key, ptr::dangling());
        destructors::run_all();
        libc::pthread_key_delete(key);
    }
    ensure(DESTROYED.swap(0, SeqCst) == 2, "the destructors of thread-locals cannot be run")
}
