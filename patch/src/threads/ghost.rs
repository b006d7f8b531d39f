//! Making and freeing blocks.
//!
//! A block is a *ghost*: a pthread whose kernel thread has ended without telling glibc. So glibc has
//! built the block, and still counts it among its threads when `dlopen` adds thread-locals to them all.
//!
//! ```text
//! pthread_create ──▶ starting ── SYS_exit ──▶ ghost ── clone ──▶ ending ── pthread_join ──▶ free
//! ```
//!
//! - A *starting* thread points the kernel's exit word at `Start::is_alive`, so that glibc's stays set.
//!   It saves its registers on its stack, and exits.
//! - A *ghost* has an id that no kernel thread can have, since the kernel reuses real ones. It belongs
//!   to whoever has its `Ghost`.
//! - An *ending* thread takes up the saved registers. It returns into glibc, which frees the `malloc`
//!   cache and the rest, as for any thread.
//!
//! Starting and ending take the process's `slots` lock, and are for a real thread that has blocked its
//! signals: the new kernel threads inherit that.

use std::ffi::{c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::{io, ptr};

use super::glibc::{self, Layout};
use super::images::Images;
use super::process::Process;
use super::slots::{Slot, Slots};
use super::{cpu, destructors};

/// The kernel's ids end at 2²², and those that a mutex can hold at 2³⁰.
const FIRST_ID: u32 = 1 << 23;
/// `RSEQ_CPU_ID_REGISTRATION_FAILED`, which makes `sched_getcpu` ask the kernel.
const NO_PROCESSOR: i32 = -2;

/// A block. Dropping it leaks it: [`free`] is the way.
pub(super) struct Ghost {
    thread_pointer: usize,
    saved_stack_pointer: usize,
    slot: Slot,
    images: Images,
}

/// What a starting thread shares with its maker.
struct Start {
    is_alive: AtomicU32,
    saved_stack_pointer: AtomicUsize,
}

/// Makes `count` ghosts, or at least one. They start side by side, to share the wait for a processor.
pub(super) fn make(process: &Process, count: usize) -> io::Result<Vec<Ghost>> {
    let new_start = |_| Start { is_alive: 1.into(), saved_stack_pointer: 0.into() };
    let starts: Vec<_> = (0..count).map(new_start).collect();
    let images: Vec<_> = (0..count).map(|_| Images::new()).collect();
    let mut ghosts = Vec::with_capacity(count);
    process.slots.with(|slots| {
        let started = starts.iter().zip(images).try_for_each(|(start, images)| {
            // SAFETY: `start` outlives the kernel thread, which `settle` waits for.
            unsafe { Ghost::start(slots, start, images) }.map(|ghost| ghosts.push(ghost))
        });
        for (ghost, start) in ghosts.iter_mut().zip(&starts) {
            ghost.settle(start, process.layout);
        }
        if ghosts.is_empty() { started } else { Ok(()) }
    })?;
    Ok(ghosts)
}

/// Frees ghosts whose destructors have run, and says how many. One for which the kernel has no thread
/// to spare is leaked.
pub(super) fn free(process: &Process, mut ghosts: Vec<Ghost>) -> usize {
    process.slots.with(|slots| {
        ghosts.retain_mut(|ghost| ghost.revive(process.layout));
        // SAFETY: each is a joinable thread again.
        ghosts.retain(|ghost| unsafe {
            libc::pthread_join(glibc::pthread_of(ghost.thread_pointer), ptr::null_mut()) == 0
        });
        let freed = ghosts.len();
        // SAFETY: glibc has let go of a thread that is joined.
        ghosts.into_iter().for_each(|ghost| unsafe { slots.give_back(ghost.slot) });
        freed
    })
}

extern "C" fn become_ghost(start: *mut c_void) -> *mut c_void {
    // SAFETY: the maker keeps the `Start` until the kernel has cleared `is_alive`, and the thread that
    // returns from `vanish` does not touch it.
    unsafe {
        let start = start.cast::<Start>();
        libc::syscall(libc::SYS_set_tid_address, (*start).is_alive.as_ptr());
        cpu::vanish((*start).saved_stack_pointer.as_ptr());
    }
    ptr::null_mut()
}

impl Ghost {
    pub(super) fn thread_pointer(&self) -> usize {
        self.thread_pointer
    }

    pub(super) fn id(&self) -> u32 {
        FIRST_ID + self.slot.number
    }

    /// How many bytes of stack the ending thread will have.
    pub(super) fn stack_left(&self) -> usize {
        self.saved_stack_pointer - self.slot.start
    }

    /// Notes the caller's thread-locals as used. The caller is on this block, and has destroyed them.
    pub(super) fn note_used(&mut self) {
        self.images.note();
    }

    /// Whether thread-locals were set up after the block's destructors had run, as an allocator's are
    /// by the last steps of a task. Nobody may be on the block.
    pub(super) fn needs_sweep(&self) -> bool {
        // SAFETY: the block is alive, and ours.
        unsafe { destructors::are_pending(self.thread_pointer) }
    }

    /// Runs those late destructors, on the calling kernel thread.
    ///
    /// # Safety
    ///
    /// Nobody is on the block, and the caller is no task.
    pub(super) unsafe fn sweep(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            cpu::on_block(self.thread_pointer, || {
                destructors::run_all();
                self.note_used();
            });
        }
    }

    /// Makes its thread-locals fresh, or gives false if it can only be freed.
    ///
    /// # Safety
    ///
    /// Nobody is on the block, and it needs no sweep.
    pub(super) unsafe fn refresh(&mut self) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            let is_fresh = self.images.reset();
            destructors::set_ghost(self.thread_pointer, true);
            is_fresh
        }
    }

    /// # Safety
    ///
    /// `start` must last until [`settle`](Self::settle) has returned.
    unsafe fn start(slots: &mut Slots, start: &Start, images: Images) -> io::Result<Self> {
        let slot = slots.take()?;
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), 0);
        let (attributes, start) = (attributes.as_mut_ptr(), ptr::from_ref(start).cast_mut().cast());
        let stack = ptr::with_exposed_provenance_mut(slot.start);
        // SAFETY: the slot is the thread's until it is joined, and is unused if there is no thread.
        unsafe {
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setstack(attributes, stack, slot.len);
            let code = libc::pthread_create(&mut thread, attributes, become_ghost, start);
            libc::pthread_attr_destroy(attributes);
            if let Err(error) = glibc::check(code) {
                slots.give_back(slot);
                return Err(error);
            }
        }
        Ok(Self { thread_pointer: glibc::block_of(thread), saved_stack_pointer: 0, slot, images })
    }

    /// Waits for the kernel thread to end, and takes its traces out of the block.
    fn settle(&mut self, start: &Start, layout: Layout) {
        while start.is_alive.load(SeqCst) != 0 {
            let (word, forever) = (start.is_alive.as_ptr(), ptr::null::<libc::timespec>());
            // SAFETY: the word outlives the call. The kernel's wake is not of the private kind.
            unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, 1, forever) };
        }
        self.saved_stack_pointer = start.saved_stack_pointer.load(SeqCst);
        // SAFETY: these are fields of the block, which the kernel no longer writes.
        unsafe {
            self.field::<u32>(layout.id).write(self.id());
            if let Some(offset) = layout.processor {
                self.field::<i32>(offset).write(NO_PROCESSOR);
            }
        }
    }

    /// Gives it a kernel thread, with the flags that `pthread_create` uses.
    fn revive(&mut self, layout: Layout) -> bool {
        use libc::{CLONE_CHILD_CLEARTID, CLONE_PARENT_SETTID, CLONE_SETTLS, CLONE_SYSVSEM};
        use libc::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM};
        let shared = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM | CLONE_SIGHAND;
        let own = CLONE_THREAD | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
        let saved = ptr::with_exposed_provenance_mut::<c_void>(self.saved_stack_pointer);
        let [id, exit_word] = [layout.id, layout.exit_word].map(|at| self.field::<u32>(at));
        // SAFETY: the stack is as `vanish` left it, and `clone` uses only what lies below the saved
        // registers. The new thread is the only one on the block.
        unsafe {
            destructors::set_ghost(self.thread_pointer, false);
            type Routine = extern "C" fn(*mut c_void) -> c_int;
            let routine = mem::transmute::<*const (), Routine>(cpu::reappear as *const ());
            let below = saved.byte_sub(64);
            libc::clone(routine, below, shared | own, saved, id, self.thread_pointer, exit_word) > 0
        }
    }

    fn field<T>(&self, offset: isize) -> *mut T {
        glibc::field(self.thread_pointer, offset)
    }
}

/// Blocks every signal that can be blocked, on the calling thread.
pub(super) fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: the first call fills in the set.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
    }
}
