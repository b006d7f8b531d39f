//! A block in use: what the runtime is given for each virtual thread, and what `pthread_*` calls ask
//! about it.
//!
//! A virtual thread's `pthread_t` is its control block, as any thread's is. The block points back to
//! its `VirtualThread` through the thread-local `OWNER`, which is null in a real thread's. As in C,
//! whoever passes a `pthread_t` promises that the thread has not both ended and been joined or detached.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{io, ptr};

use libc::{pthread_attr_t, pthread_t};
use withy_runtime::internal::{self, TlsBlock};

use super::ghost::Ghost;
use super::join::Joinable;
use super::lock::Lock;
use super::pool::Pool;
use super::process::Process;
use super::{cpu, destructors, glibc};
use crate::interpose::set_errno;

/// A name's bytes, with the zero that ends it. The kernel allows as many.
type Name = [u8; 16];

thread_local! {
    static OWNER: Cell<*const VirtualThread> = const { Cell::new(ptr::null()) };
}

pub(super) struct VirtualThread {
    thread_pointer: usize,
    /// `None` only during the drop.
    ghost: Mutex<Option<Ghost>>,
    stack: OnceLock<Range<usize>>,
    name: Mutex<Name>,
    /// Its own, from when it is pinned until it ends.
    kernel_thread: Lock<Option<pthread_t>>,
    pub(super) adopts_threads: bool,
    pub(super) is_adopted: bool,
    pub(super) joinable: Joinable,
    pub(super) pool: Arc<Pool>,
}

/// What has started a virtual thread.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// withy's API.
    Spawned { adopts_threads: bool },
    /// std's.
    Adopted,
}

impl VirtualThread {
    pub(super) fn new(pool: Arc<Pool>, origin: Origin) -> io::Result<Arc<Self>> {
        let ghost = pool.take()?;
        let thread = Arc::new(Self {
            thread_pointer: ghost.thread_pointer(),
            ghost: Mutex::new(Some(ghost)),
            stack: OnceLock::new(),
            name: Mutex::new(*b"withy-virtual\0\0\0"),
            joinable: Joinable::default(),
            pool,
            kernel_thread: Lock::new(None),
            adopts_threads: origin != Origin::Spawned { adopts_threads: false },
            is_adopted: origin == Origin::Adopted,
        });
        thread.set_owner(Arc::as_ptr(&thread));
        Ok(thread)
    }

    /// The virtual thread that `thread` names, if it is one.
    ///
    /// # Safety
    ///
    /// `thread` is valid, and stays so while the result is used.
    #[inline]
    pub(super) unsafe fn of<'a>(thread: pthread_t) -> Option<&'a Self> {
        Process::get().filter(|_| thread != 0)?;
        // SAFETY: a valid thread has its block, and a virtual one its owner.
        unsafe { (*cpu::local_in(glibc::block_of(thread), &OWNER)).get().as_ref() }
    }

    /// The virtual thread that the caller is part of.
    #[inline]
    pub(super) fn current<'a>() -> Option<&'a Self> {
        // SAFETY: the runtime holds the owner of a block for as long as any task is on it.
        Process::get().and_then(|_| unsafe { OWNER.get().as_ref() })
    }

    pub(super) fn is_current(&self) -> bool {
        self.thread_pointer == cpu::thread_pointer()
    }

    pub(super) fn set_kernel_thread(&self, thread: Option<pthread_t>) {
        self.kernel_thread.with(|own| *own = thread);
    }

    /// Calls `f` with its own kernel thread, if it has one, and keeps that alive meanwhile.
    pub(super) fn with_kernel_thread<T>(&self, f: impl FnOnce(pthread_t) -> T) -> Option<T> {
        self.kernel_thread.with(|own| own.map(f))
    }

    pub(super) unsafe fn pthread_getattr_np(&self, attributes: *mut pthread_attr_t) -> c_int {
        let stack = self.is_current().then(internal::stack_bounds).flatten();
        let stack = stack.unwrap_or_else(|| self.stack.wait().clone());
        let start = ptr::with_exposed_provenance_mut(stack.start);
        // SAFETY: the caller's place for the attributes.
        unsafe {
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setguardsize(attributes, 4096);
            if !self.joinable.has_handle() {
                libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
            }
            libc::pthread_attr_setstack(attributes, start, stack.len())
        }
    }

    pub(super) unsafe fn pthread_setname_np(&self, name: *const c_char) -> c_int {
        // SAFETY: the caller's C string.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes_with_nul();
        match lock(&self.name).get_mut(..name.len()) {
            Some(room) => room.copy_from_slice(name),
            None => return libc::ERANGE,
        }
        if self.is_current() {
            // std cuts a name short for the kernel, and keeps the whole.
            let (name, thread) = (&name[..name.len() - 1], std::thread::current());
            let whole = thread.name().map(str::as_bytes).filter(|whole| whole.starts_with(name));
            withy_runtime::task::rename(String::from_utf8_lossy(whole.unwrap_or(name)));
        }
        0
    }

    pub(super) unsafe fn pthread_getname_np(&self, buffer: *mut c_char, len: usize) -> c_int {
        if len < size_of::<Name>() {
            return libc::ERANGE;
        }
        // SAFETY: the caller's buffer has the room.
        unsafe { buffer.cast::<Name>().write(*lock(&self.name)) };
        0
    }

    fn set_owner(&self, owner: *const Self) {
        // SAFETY: the block is this value's, and nobody is on it at its making or its drop.
        unsafe { &*cpu::local_in(self.thread_pointer, &OWNER) }.set(owner);
    }
}

// SAFETY: the ghost is a whole block of glibc's, which nothing else uses until this is dropped.
unsafe impl TlsBlock for VirtualThread {
    fn thread_pointer(&self) -> usize {
        self.thread_pointer
    }

    fn begin(&self, stack: Range<usize>) {
        const LC_GLOBAL_LOCALE: libc::locale_t = ptr::without_provenance_mut(usize::MAX);
        self.stack.get_or_init(|| stack);
        // libc's thread-locals are not reset. These are the ones that a program can see.
        // SAFETY: neither call has a precondition.
        unsafe {
            libc::uselocale(LC_GLOBAL_LOCALE);
            libc::dlerror();
        }
        set_errno(0);
    }

    fn end(&self) {
        destructors::run_all();
        self.set_kernel_thread(None);
        self.joinable.finish();
        if let Some(ghost) = &mut *lock(&self.ghost) {
            ghost.note_used();
        }
    }
}

impl Drop for VirtualThread {
    fn drop(&mut self) {
        self.set_owner(ptr::null());
        if let Some(ghost) = lock(&self.ghost).take() {
            // SAFETY: the runtime drops a block once its tasks have left it, and after `end` if any ran.
            unsafe { self.pool.put_back(ghost) };
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
