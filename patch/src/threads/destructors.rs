//! The destructors of a block's thread-locals.
//!
//! glibc runs them when a thread ends, which a block that is used again never does. So the hooks tell
//! this file of each one, and it runs them in glibc's order: first those of Rust's and C++'s
//! thread-locals, newest first, and then those of pthread keys, in rounds.
//!
//! The state is itself a thread-local, so only whoever has the block touches it.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

use libc::pthread_key_t;

use super::cpu;

pub(super) type Destructor = unsafe extern "C" fn(*mut c_void);

/// glibc's `PTHREAD_KEYS_MAX` and `PTHREAD_DESTRUCTOR_ITERATIONS`.
const KEYS: usize = 1024;
const ROUNDS: usize = 4;

/// Each key's destructor, or null. Libraries make their keys early, so it is always kept up.
static OF_KEY: [AtomicPtr<()>; KEYS] = [const { AtomicPtr::new(ptr::null_mut()) }; KEYS];

struct Pending {
    /// The block is a ghost. Otherwise all this is glibc's business.
    is_ghost: Cell<bool>,
    /// No key from this one up has a value.
    keys_end: Cell<pthread_key_t>,
    newest: Cell<*mut Registered>,
}

/// It comes from `malloc`, since Rust's global allocator may have thread-locals of its own.
struct Registered {
    destructor: Destructor,
    object: *mut c_void,
    /// A handle that keeps the destructor's shared library loaded, or null.
    library: *mut c_void,
    older: *mut Registered,
}

thread_local! {
    static PENDING: Pending = const {
        Pending { is_ghost: Cell::new(false), keys_end: Cell::new(0), newest: Cell::new(ptr::null_mut()) }
    };
}

unsafe extern "C" {
    /// The linker puts these at the start and the end of the executable.
    static __ehdr_start: u8;
    static _end: u8;
}

/// Whether the caller is on a ghost.
#[inline]
pub(super) fn is_on_ghost() -> bool {
    PENDING.with(|pending| pending.is_ghost.get())
}

/// Sets whether `block` has its destructors run from here.
///
/// # Safety
///
/// `block` is a live block that nobody runs on.
pub(super) unsafe fn set_ghost(block: usize, is_ghost: bool) {
    // SAFETY: the caller's promise.
    unsafe { &*cpu::local_in(block, &PENDING) }.is_ghost.set(is_ghost);
}

/// Whether `block` has destructors to run.
///
/// # Safety
///
/// As for [`set_ghost`].
pub(super) unsafe fn are_pending(block: usize) -> bool {
    // SAFETY: the caller's promise.
    let pending = unsafe { &*cpu::local_in(block, &PENDING) };
    pending.keys_end.get() > 0 || !pending.newest.get().is_null()
}

pub(super) fn note_key(key: pthread_key_t, destructor: Option<Destructor>) {
    if let Some(entry) = OF_KEY.get(key as usize) {
        entry.store(destructor.map_or(ptr::null_mut(), |function| function as *mut ()), Relaxed);
    }
}

/// The caller is giving `key` a value.
#[inline]
pub(super) fn note_value(key: pthread_key_t, value: *const c_void) {
    PENDING.with(|pending| {
        if pending.is_ghost.get() && !value.is_null() && (key as usize) < KEYS {
            pending.keys_end.set(pending.keys_end.get().max(key + 1));
        }
    });
}

/// `__cxa_thread_atexit_impl`, for a caller on a ghost. `module` is an address in the caller's module.
pub(super) unsafe fn register(
    destructor: Destructor,
    object: *mut c_void,
    module: *mut c_void,
) -> c_int {
    // SAFETY: `malloc` gives room for one node, suitably aligned.
    unsafe {
        let node = libc::malloc(size_of::<Registered>()).cast::<Registered>();
        if node.is_null() {
            std::alloc::handle_alloc_error(std::alloc::Layout::new::<Registered>());
        }
        let library = keep_loaded(module);
        let older = PENDING.with(|pending| pending.newest.replace(node));
        node.write(Registered { destructor, object, library, older });
    }
    0
}

fn keep_loaded(module: *mut c_void) -> *mut c_void {
    let executable = (&raw const __ehdr_start).addr()..(&raw const _end).addr();
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` fills in a name if it succeeds.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        if executable.contains(&module.addr()) || libc::dladdr(module, &mut found) == 0 {
            return ptr::null_mut();
        }
        libc::dlopen(found.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD)
    }
}

/// Runs all of the caller's destructors.
pub(super) fn run_all() {
    run_registered();
    for _ in 0..ROUNDS {
        clear_keys(true);
    }
    // As in glibc, values that are still being set again are abandoned.
    clear_keys(false);
}

/// Runs the destructors of the caller's thread-locals, but not those of its keys.
pub(super) fn run_registered() {
    while let Some(node) = ptr::NonNull::new(PENDING.with(|pending| pending.newest.get())) {
        // SAFETY: `register` wrote the node, and was told to make this call when the thread ends.
        unsafe {
            let Registered { destructor, object, library, older } = node.read();
            PENDING.with(|pending| pending.newest.set(older));
            libc::free(node.as_ptr().cast());
            destructor(object);
            if !library.is_null() {
                libc::dlclose(library);
            }
        }
    }
}

fn clear_keys(destroy: bool) {
    for key in 0..PENDING.with(|pending| pending.keys_end.take()) {
        // SAFETY: glibc gives null for a key that is not in use, and `note_key` stored the pointer.
        unsafe {
            let value = libc::pthread_getspecific(key);
            if value.is_null() {
                continue;
            }
            libc::pthread_setspecific(key, ptr::null());
            let destructor = OF_KEY[key as usize].load(Relaxed);
            if destroy && !destructor.is_null() {
                mem::transmute::<*mut (), Destructor>(destructor)(value);
            }
        }
    }
}
