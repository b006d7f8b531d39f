//! Learning that a thread is about to destroy its thread-locals, at its end or in `exit`.
//!
//! Destructors run in the reverse order of their registration. So a callback comes before all of
//! them only if it is registered again whenever another has been. glibc keeps them in a linked list,
//! whose head is a thread-local of its own: a changed head shows that. Where the head cannot be
//! found, the callback is registered once for each thread.

use std::cell::Cell;

thread_local! {
    /// The address of this thread's list head, and its value after the latest registration here.
    static SEEN: Cell<(*const usize, usize)> = const { Cell::new(UNREGISTERED) };
    static ONCE: Callback = const { Callback(Cell::new(|| ())) };
}

const UNREGISTERED: (*const usize, usize) = (&0, 1);

struct Callback(Cell<fn()>);

impl Drop for Callback {
    fn drop(&mut self) {
        SEEN.set(UNREGISTERED);
        self.0.get()();
    }
}

/// Has this thread call `callback`, which is always the same, before it destroys any thread-local
/// that it has now. Usually that is so already, and this is three loads.
#[inline]
pub(crate) fn before_thread_locals_end(callback: fn()) {
    let (head, seen) = SEEN.get();
    // SAFETY: it points to a constant, or into this thread's own thread-locals.
    if unsafe { head.read_volatile() } != seen {
        register(callback);
    }
}

#[cold]
fn register(callback: fn()) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let Some(head) = glibc::head() {
        glibc::register(callback);
        // SAFETY: as above.
        return SEEN.set((head, unsafe { head.read_volatile() }));
    }
    let _ = ONCE.try_with(|once| once.0.set(callback));
    SEEN.set((&0, 0));
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::ffi::{c_int, c_void};
    use std::ops::Range;
    use std::sync::OnceLock;
    use std::{mem, ptr, slice};

    use super::{Callback, Cell};

    /// How far the head lies from `errno`, which is another thread-local of glibc's.
    static OFFSET: OnceLock<Option<isize>> = OnceLock::new();

    unsafe extern "C" {
        fn __cxa_thread_atexit_impl(run: extern "C" fn(usize), data: usize, dso: usize) -> c_int;
    }

    pub(super) fn register(callback: fn()) {
        extern "C" fn run(callback: usize) {
            // SAFETY: `register` passed a `fn()`.
            drop(Callback(Cell::new(unsafe { mem::transmute::<usize, fn()>(callback) })));
        }
        // SAFETY: the last argument is an address in this object, which glibc then keeps loaded.
        unsafe { __cxa_thread_atexit_impl(run, callback as usize, (&raw const OFFSET).addr()) };
    }

    pub(super) fn head() -> Option<*const usize> {
        // SAFETY: it has no precondition.
        let errno = unsafe { libc::__errno_location() }.expose_provenance();
        let offset = OFFSET.get_or_init(|| Some(find_head(errno)?.wrapping_sub(errno) as isize));
        Some(ptr::with_exposed_provenance(errno.wrapping_add_signed((*offset)?)))
    }

    /// The word among glibc's thread-locals that follows two registrations. A node of the list is
    /// four words: the function, its data, its object and the next node.
    fn find_head(errno: usize) -> Option<usize> {
        let words = block_around(errno).step_by(8).filter(|word| *word != errno & !7);
        // SAFETY: only used on this thread's block, and on a pointer that glibc has just put there.
        let read =
            |address| unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() };
        let snapshot = || words.clone().map(|word| (word, read(word))).collect::<Vec<_>>();
        let (before, nothing): (_, fn()) = (snapshot(), || ());
        let [first, second] = [(); 2].map(|()| (register(nothing), snapshot()).1);
        (0..before.len()).find_map(|at| {
            let ((word, node), next) = (second[at], first[at].1);
            let moved = before[at].1 != next && node != next && node > 0xffff && node % 16 == 0;
            (moved && read(node + 8) == nothing as usize && read(node + 24) == next).then_some(word)
        })
    }

    /// This thread's block of thread-locals that holds `address`, or an empty range.
    fn block_around(address: usize) -> Range<usize> {
        unsafe extern "C" fn visit(
            object: *mut libc::dl_phdr_info,
            _: usize,
            found: *mut c_void,
        ) -> c_int {
            // SAFETY: glibc passes a loaded object, and `found` is the range below.
            let (object, found) = unsafe { (&*object, &mut *found.cast::<Range<usize>>()) };
            // SAFETY: the object has that many program headers.
            let headers =
                unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
            let len =
                headers.iter().find(|it| it.p_type == libc::PT_TLS).map_or(0, |it| it.p_memsz);
            let start = object.dlpi_tls_data.addr();
            let is_found = (start..start + len as usize).contains(&found.start);
            if is_found {
                *found = start.next_multiple_of(8)..(start + len as usize) & !7;
            }
            is_found.into()
        }
        let mut found = address..address;
        // SAFETY: `visit` is given the range that it expects.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
        found
    }
}
