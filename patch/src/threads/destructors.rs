//! The destructors of a block's thread-locals.
//!
//! glibc runs them when a thread ends, which a block that is used again never does. So this file runs
//! them, in glibc's order: first those of Rust's and C++'s thread-locals, newest first, and then those
//! of pthread keys, in rounds. A hook tells it of each one of the first kind.
//!
//! The list is itself a thread-local, so only whoever has the block touches it.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use libc::pthread_key_t;
use withy_runtime::internal;

use super::keys::{Destructor, Keys};
use super::{cpu, glibc};

/// glibc's `PTHREAD_DESTRUCTOR_ITERATIONS`.
const ROUNDS: usize = 4;

static SETUP: OnceLock<Setup> = OnceLock::new();

struct Setup {
    keys: Keys,
    /// Runs the destructors that were registered with glibc itself, as by a deeply bound library.
    run_glibcs: unsafe extern "C" fn(),
    /// A key whose destructor runs a real thread's list.
    at_end: pthread_key_t,
}

struct Pending {
    is_ghost: Cell<bool>,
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
        Pending { is_ghost: Cell::new(false), newest: Cell::new(ptr::null_mut()) }
    };
}

unsafe extern "C" {
    /// The linker puts these at the start and the end of the executable.
    static __ehdr_start: u8;
    static _end: u8;
}

/// Finds what the rest of this file needs of glibc.
pub(super) fn set_up() -> io::Result<()> {
    extern "C" fn run_list(_: *mut c_void) {
        run_registered();
    }
    if SETUP.get().is_none() {
        let (keys, mut at_end) = (Keys::find()?, 0);
        let function = glibc::symbol::<c_void>(c"__call_tls_dtors")?;
        // SAFETY: this is that function's signature, and the key is written to a local.
        let run_glibcs = unsafe {
            glibc::check(libc::pthread_key_create(&mut at_end, Some(run_list)))?;
            mem::transmute::<*mut c_void, unsafe extern "C" fn()>(function)
        };
        SETUP.get_or_init(|| Setup { keys, run_glibcs, at_end });
    }
    Ok(())
}

fn setup() -> &'static Setup {
    SETUP.get().expect("the self-test comes before the first block")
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
    unsafe {
        !(*cpu::local_in(block, &PENDING)).newest.get().is_null()
            || setup().keys.in_use(block).next().is_some()
    }
}

/// `__cxa_thread_atexit_impl`, without the loader's lock if the destructor is the executable's.
/// `module` is an address in the caller's module.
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
        if !is_on_ghost() {
            libc::pthread_setspecific(setup().at_end, ptr::dangling());
        }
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
    let Setup { keys, run_glibcs, .. } = *setup();
    run_registered();
    // SAFETY: the caller is ending, and these are the calls that it was to make then.
    unsafe {
        run_glibcs();
        if (0..ROUNDS).all(|_| keys.clear(|destructor, value| destroy(destructor, value))) {
            // As in glibc, values that are still being set again are abandoned.
            keys.clear(|_, _| ());
        }
    }
}

/// Runs the destructors of the caller's thread-locals, but not those of its keys.
pub(super) fn run_registered() {
    while let Some(node) = ptr::NonNull::new(PENDING.with(|pending| pending.newest.get())) {
        // SAFETY: `register` wrote the node, and was told to make this call when the thread ends.
        unsafe {
            let Registered { destructor, object, library, older } = node.read();
            PENDING.with(|pending| pending.newest.set(older));
            libc::free(node.as_ptr().cast());
            destroy(destructor, object);
            if !library.is_null() {
                libc::dlclose(library);
            }
        }
    }
}

/// A generator that an earlier destructor left suspended may borrow the value, so the runtime is told first.
unsafe fn destroy(destructor: Destructor, value: *mut c_void) {
    internal::note_exit();
    // SAFETY: the caller has both from one registration.
    unsafe { destructor(value) };
}
