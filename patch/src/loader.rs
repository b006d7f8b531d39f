//! glibc's dynamic loader: its modules, and its two locks.
//!
//! `dlopen` and `dlclose` hold the *load lock* while they run a library's constructors or destructors.
//! `dl_iterate_phdr` holds the *list lock*. Both are recursive mutexes, side by side in `_rtld_global`.
//! A hook on `dlopen` would change which module the loader takes for the caller, and so its search
//! path. This file finds the locks instead, and reads who has them.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicI32, AtomicIsize, AtomicPtr, Ordering::Relaxed};
use std::{mem, ptr};

use libc::{dl_phdr_info, pthread_mutex_t};
use withy_runtime::internal;

/// Null until [`find_locks`] has succeeded. The list lock follows it.
static LOAD_LOCK: AtomicPtr<pthread_mutex_t> = AtomicPtr::new(ptr::null_mut());
/// Where a thread's id lies, from its thread pointer.
static ID_OFFSET: AtomicIsize = AtomicIsize::new(0);

/// The start of a `pthread_mutex_t`. Its static initialisers make this layout part of glibc's ABI.
#[repr(C)]
pub(crate) struct MutexFields {
    /// Zero while the mutex is free.
    pub(crate) word: AtomicI32,
    depth: AtomicI32,
    owner: AtomicI32,
    users: AtomicI32,
    pub(crate) kind: AtomicI32,
}

impl MutexFields {
    /// # Safety
    ///
    /// `mutex` is readable for as long as the result is used.
    #[inline]
    pub(crate) unsafe fn of<'a>(mutex: *const pthread_mutex_t) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*mutex.cast() }
    }

    fn is_recursive(&self) -> bool {
        self.kind.load(Relaxed) == libc::PTHREAD_MUTEX_RECURSIVE
    }
}

/// Looks for the mutex that the caller owns during `dl_iterate_phdr`, and says whether there is one.
///
/// # Safety
///
/// `state` is `_rtld_global`, and every thread has its id at `id_offset` from its thread pointer.
pub(crate) unsafe fn find_locks(state: *mut c_void, id_offset: isize) -> bool {
    const RTLD_DL_SYMENT: c_int = 1;
    ID_OFFSET.store(id_offset, Relaxed);
    let mut symbol = ptr::null::<libc::Elf64_Sym>();
    // SAFETY: the call fills in the record, and points `symbol` at the loader's entry.
    let size = unsafe {
        libc::dladdr1(state, &mut mem::zeroed(), (&raw mut symbol).cast(), RTLD_DL_SYMENT);
        symbol.as_ref().map_or(0, |symbol| symbol.st_size as usize)
    };
    let offsets = (0..size.saturating_sub(2 * size_of::<pthread_mutex_t>())).step_by(8);
    let pairs = offsets.map(|offset| state.wrapping_byte_add(offset).cast::<pthread_mutex_t>());
    let are_the_locks = |&pair: &*mut pthread_mutex_t| {
        // SAFETY: both lie within the loader's state.
        let (load, list) = unsafe { (MutexFields::of(pair), MutexFields::of(pair.add(1))) };
        load.is_recursive() && list.is_recursive() && list.owner.load(Relaxed) == own_id()
    };
    let mut found = None;
    each_module(|_| {
        found = pairs.clone().find(are_the_locks);
        ControlFlow::Break(())
    });
    found.inspect(|&lock| LOAD_LOCK.store(lock, Relaxed)).is_some()
}

fn own_id() -> c_int {
    let id = internal::thread_pointer().wrapping_add_signed(ID_OFFSET.load(Relaxed));
    // SAFETY: this is called only once `find_locks` has been given the offset.
    unsafe { ptr::with_exposed_provenance::<c_int>(id).read() }
}

/// The id of the thread that has the load lock.
#[inline]
pub(crate) fn owner() -> Option<c_int> {
    let lock = ptr::NonNull::new(LOAD_LOCK.load(Relaxed))?;
    // SAFETY: the loader's state is never freed.
    Some(unsafe { MutexFields::of(lock.as_ptr()) }.owner.load(Relaxed)).filter(|&id| id != 0)
}

/// Whether the caller has the load lock. The hooks do not suspend a library's constructor: a lookup, for
/// one, would go to a thread that needs the lock too.
#[inline]
pub(crate) fn is_held() -> bool {
    owner().is_some_and(|id| id == own_id())
}

/// Runs `f` with the load lock, unless another thread has it.
pub(crate) fn try_with_lock<T>(f: impl FnOnce() -> T) -> Option<T> {
    let lock = LOAD_LOCK.load(Relaxed);
    // SAFETY: it is a recursive mutex, and is unlocked by the thread that locked it.
    unsafe {
        (!lock.is_null() && libc::pthread_mutex_trylock(lock) == 0).then(|| {
            let result = f();
            libc::pthread_mutex_unlock(lock);
            result
        })
    }
}

/// Frees the list lock, which is held at each start and end of a virtual thread. `fork` frees only the
/// load lock.
///
/// # Safety
///
/// The caller is the only thread of a fork's child, and [`find_locks`] has succeeded.
pub(crate) unsafe fn free_list_lock() {
    // SAFETY: the caller's promise.
    unsafe { LOAD_LOCK.load(Relaxed).add(1).write(libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP) };
}

/// Visits the modules that are loaded, with the list lock.
pub(crate) fn each_module<F: FnMut(&dl_phdr_info) -> ControlFlow<()>>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&dl_phdr_info) -> ControlFlow<()>>(
        module: *mut dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: these are the loader's record, and the closure below.
        unsafe { (*visit.cast::<F>())(&*module) }.is_break().into()
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}
