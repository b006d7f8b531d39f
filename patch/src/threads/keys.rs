//! The values of a block's pthread keys, and their destructors.
//!
//! Both are read from glibc's own tables, which it describes for debuggers. Hooks would miss the keys of
//! a library that is loaded with `RTLD_DEEPBIND`.

use std::ffi::c_void;
use std::{io, ptr};

use libc::pthread_key_t;

use super::cpu::thread_pointer;
use super::glibc;

pub(super) type Destructor = unsafe extern "C" fn(*mut c_void);

/// A thread's values are in groups, each of which glibc allocates when one of its keys is first set.
const GROUPS: usize = 32;
const KEYS_IN_A_GROUP: usize = 32;

/// A key's destructor, or a thread's value for it.
#[repr(C)]
struct Entry<T> {
    /// It tells the present key from deleted ones that had its number.
    generation: usize,
    item: T,
}

type Group = [Entry<*mut c_void>; KEYS_IN_A_GROUP];

#[derive(Clone, Copy)]
pub(super) struct Keys {
    /// The address of the process's entries.
    destructors: usize,
    /// Where a block's pointers to its groups lie, from its thread pointer.
    groups: isize,
}

impl Keys {
    pub(super) fn find() -> io::Result<Self> {
        let destructors = glibc::symbol::<c_void>(c"__pthread_keys")?.expose_provenance();
        let groups = glibc::offset_of(c"_thread_db_pthread_specific", GROUPS * size_of::<usize>())?;
        Ok(Self { destructors, groups })
    }

    /// The keys that have a value in `block`.
    ///
    /// # Safety
    ///
    /// `block` is alive, and nobody else runs on it while the result is used.
    pub(super) unsafe fn in_use(self, block: usize) -> impl Iterator<Item = pthread_key_t> {
        let groups = glibc::field::<*const Group>(block, self.groups);
        // SAFETY: the caller's promise. glibc frees a group only when its thread ends.
        let group = move |index| unsafe { groups.add(index).read() };
        (0..GROUPS).filter(move |&index| !group(index).is_null()).flat_map(move |index| {
            // SAFETY: as above.
            let has_value = move |&at: &usize| unsafe { !(*group(index))[at].item.is_null() };
            let key = move |at| (index * KEYS_IN_A_GROUP + at) as pthread_key_t;
            (0..KEYS_IN_A_GROUP).filter(has_value).map(key)
        })
    }

    /// Takes each of the caller's values out of its key, and gives `destroy` those that have a destructor.
    /// Says whether there were any values.
    pub(super) fn clear(self, mut destroy: impl FnMut(Destructor, *mut c_void)) -> bool {
        let entries = ptr::with_exposed_provenance::<Entry<Option<Destructor>>>(self.destructors);
        let mut has_found_any = false;
        // SAFETY: the block is the caller's. glibc drops the value of a deleted key, and gives null.
        unsafe {
            for key in self.in_use(thread_pointer()) {
                has_found_any = true;
                let value = libc::pthread_getspecific(key);
                libc::pthread_setspecific(key, ptr::null());
                if let Some(destructor) = (*entries.add(key as usize)).item
                    && !value.is_null()
                {
                    destroy(destructor, value);
                }
            }
        }
        has_found_any
    }
}
