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
use std::{io, ptr, slice};

use libc::pid_t;

use super::glibc::{self, Layout};
use super::images::Images;
use super::leaving::Leaving;
use super::process::Process;
use super::slots::{Slot, Slots};
use super::{cpu, destructors};
use crate::loader;

/// `RSEQ_CPU_ID_REGISTRATION_FAILED`, which makes `sched_getcpu` ask the kernel.
const NO_PROCESSOR: i32 = -2;

/// A block. Dropping it leaks it: [`free`] is the way.
pub(super) struct Ghost {
    thread_pointer: usize,
    saved_stack_pointer: usize,
    /// What lies on its stack, if the stack's page has been given back.
    frames: Box<[u8]>,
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
        slots.leaving.forget_gone();
        let mut started = Ok(());
        for (start, images) in starts.iter().zip(images) {
            // SAFETY: `start` outlives the kernel thread, which `settle` waits for.
            started = unsafe { Ghost::start(slots, start, images) }.map(|ghost| ghosts.push(ghost));
            if started.is_err() {
                break;
            }
        }
        for (ghost, start) in ghosts.iter_mut().zip(&starts) {
            ghost.settle(start, process.layout, &mut slots.leaving);
        }
        if ghosts.is_empty() { started } else { Ok(()) }
    })?;
    if let Some(size) = process.static_tls_size {
        ghosts.iter_mut().for_each(|ghost| ghost.give_back_stack(size));
    }
    Ok(ghosts)
}

/// Frees ghosts whose destructors have run. It gives back those for which the kernel has no thread.
#[must_use]
pub(super) fn free(process: &Process, mut ghosts: Vec<Ghost>) -> Vec<Ghost> {
    process.slots.with(|slots| {
        slots.leaving.forget_gone();
        while !ghosts.is_empty() {
            let revive = |ghost: &&Ghost| ghost.revive(process.layout, &mut slots.leaving);
            let revived = ghosts.iter().take_while(revive).count();
            for ghost in ghosts.drain(..revived) {
                // SAFETY: it is a joinable thread again, and glibc lets go of one that is joined.
                unsafe {
                    libc::pthread_join(glibc::pthread_of(ghost.thread_pointer), ptr::null_mut());
                    slots.give_back(ghost.slot);
                }
            }
            if !ghosts.is_empty() && !slots.leaving.wait() {
                break;
            }
        }
    });
    ghosts
}

/// Whether `routine` is what a ghost's thread starts in.
pub(super) fn is_start_routine(routine: usize) -> bool {
    routine == become_ghost as *const () as usize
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
        self.slot.id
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
            let mut create = || libc::pthread_create(&mut thread, attributes, become_ghost, start);
            let code = slots.leaving.retry_if_refused(create(), create);
            libc::pthread_attr_destroy(attributes);
            if let Err(error) = glibc::check(code) {
                slots.give_back(slot);
                return Err(error);
            }
        }
        Ok(Self {
            thread_pointer: glibc::block_of(thread),
            saved_stack_pointer: 0,
            frames: Box::default(),
            slot,
            images,
        })
    }

    /// Waits for the kernel thread to end, and takes its traces out of the block.
    fn settle(&mut self, start: &Start, layout: Layout, leaving: &mut Leaving) {
        while start.is_alive.load(SeqCst) != 0 {
            let (word, forever) = (start.is_alive.as_ptr(), ptr::null::<libc::timespec>());
            // SAFETY: the word outlives the call. The kernel's wake is not of the private kind.
            unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, 1, forever) };
        }
        self.saved_stack_pointer = start.saved_stack_pointer.load(SeqCst);
        // SAFETY: these are fields of the block, which the kernel no longer writes.
        unsafe {
            leaving.add(self.field::<pid_t>(layout.id).replace(self.id() as pid_t));
            if let Some(rseq) = layout.rseq {
                self.field::<i32>(rseq.processor()).write(NO_PROCESSOR);
            }
        }
    }

    /// Moves the few hundred bytes of its stack to the heap, and gives their page back. That page also has
    /// the far end of glibc's reserve of thread-locals, so it stays if any of that is in use, or if a
    /// `dlopen` may be writing there.
    fn give_back_stack(&mut self, static_tls_size: usize) {
        let top = self.slot.start + self.slot.len - static_tls_size;
        // SAFETY: this has no precondition.
        let end = top.next_multiple_of(unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize);
        // SAFETY: both ranges lie in the slot. Only the loader writes to it, and only above `top`.
        let bytes = |from: usize, to: usize| unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance::<u8>(from), to - from)
        };
        let frames = bytes(self.saved_stack_pointer, top).into();
        let start = ptr::with_exposed_provenance_mut(self.slot.start);
        let is_given_back = loader::try_with_lock(|| {
            bytes(top, end).iter().all(|&byte| byte == 0)
                // SAFETY: the range will read as zeros, and `revive` puts back the part that did not.
                && unsafe { libc::madvise(start, end - start.addr(), libc::MADV_DONTNEED) } == 0
        });
        if is_given_back == Some(true) {
            self.frames = frames;
        }
    }

    /// Gives it a kernel thread, with the flags that `pthread_create` uses. Says whether there was one.
    fn revive(&self, layout: Layout, leaving: &mut Leaving) -> bool {
        use libc::{CLONE_CHILD_CLEARTID, CLONE_PARENT_SETTID, CLONE_SETTLS, CLONE_SYSVSEM};
        use libc::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM};
        let shared = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM | CLONE_SIGHAND;
        let own = CLONE_THREAD | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
        let saved = ptr::with_exposed_provenance_mut::<c_void>(self.saved_stack_pointer);
        let [id, exit_word] = [layout.id, layout.exit_word].map(|at| self.field::<u32>(at));
        // SAFETY: the stack is as `vanish` left it, and `clone` uses only what lies below the saved
        // registers. The new thread is the only one on the block.
        unsafe {
            saved.cast::<u8>().copy_from(self.frames.as_ptr(), self.frames.len());
            destructors::set_ghost(self.thread_pointer, false);
            type Routine = extern "C" fn(*mut c_void) -> c_int;
            let routine = mem::transmute::<*const (), Routine>(cpu::reappear as *const ());
            let below = saved.byte_sub(64);
            let thread = libc::clone(
                routine,
                below,
                shared | own,
                saved,
                id,
                self.thread_pointer,
                exit_word,
            );
            (thread > 0).then(|| leaving.add(thread)).is_some()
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
