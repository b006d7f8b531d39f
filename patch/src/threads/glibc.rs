//! What virtual threads need to know about glibc's thread control block. glibc describes most of it for
//! debuggers, and `self_test` puts the rest to the test.

use std::ffi::{CStr, c_int};
use std::{io, ptr};

use super::cpu::thread_pointer;

/// Offsets from the thread pointer.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The thread's id, which glibc signals and writes into the mutexes that the thread owns.
    pub(super) id: isize,
    /// The word that the kernel clears when the thread ends, and that `pthread_join` waits on.
    pub(super) exit_word: isize,
    /// The number of the processor, which the kernel keeps up to date if glibc uses rseq.
    pub(super) processor: Option<isize>,
}

/// How glibc describes a field of a struct to a debugger.
#[derive(Clone, Copy)]
#[repr(C)]
struct Field {
    bits: u32,
    count: u32,
    offset: u32,
}

impl Layout {
    /// The caller must be a real thread.
    pub(super) fn find() -> io::Result<Self> {
        // SAFETY: these are the types that libthread_db reads.
        let (size, id) = unsafe {
            (
                *symbol::<u32>(c"_thread_db_sizeof_pthread")?,
                *symbol::<Field>(c"_thread_db_pthread_tid")?,
            )
        };
        let start = control_block_offset();
        let exit_word = exit_word_address().map_err(|error| {
            unsupported(format!("the kernel refuses prctl(PR_GET_TID_ADDRESS): {error}"))
        })?;
        let exit_word = exit_word.wrapping_sub(thread_pointer()) as isize;
        if !(start..start + size as isize).contains(&exit_word) {
            return Err(unsupported("glibc does not wait for a thread on its control block"));
        }
        Ok(Self { id: start + id.offset as isize, exit_word, processor: processor_offset() })
    }

    /// The block that the calling kernel thread was started with, whichever it is on now. It uses no
    /// thread-local, and is safe in a signal handler.
    pub(super) fn kernel_threads_block(self) -> Option<usize> {
        exit_word_address().ok().map(|address| address.wrapping_add_signed(-self.exit_word))
    }
}

/// A `pthread_t` is the address of the control block. That is the thread pointer on x86-64, and lies a
/// fixed distance below it on AArch64.
#[inline]
fn control_block_offset() -> isize {
    if cfg!(target_arch = "x86_64") {
        return 0;
    }
    // SAFETY: this has no precondition.
    (unsafe { libc::pthread_self() } as usize).wrapping_sub(thread_pointer()) as isize
}

#[inline]
pub(super) fn pthread_of(block: usize) -> libc::pthread_t {
    block.wrapping_add_signed(control_block_offset()) as _
}

#[inline]
pub(super) fn block_of(thread: libc::pthread_t) -> usize {
    (thread as usize).wrapping_add_signed(-control_block_offset())
}

/// The address of what lies at `offset` from a block's thread pointer.
pub(super) fn field<T>(block: usize, offset: isize) -> *mut T {
    ptr::with_exposed_provenance_mut(block.wrapping_add_signed(offset))
}

/// One of glibc's variables or functions, which not every version need have.
pub(super) fn symbol<T>(name: &CStr) -> io::Result<*mut T> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    match address.is_null() {
        true => Err(unsupported(format!("this glibc has no symbol {name:?}"))),
        false => Ok(address.cast()),
    }
}

pub(super) fn unsupported(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, why.into())
}

/// Before 2.34, `pthread_create` did not wait for a `dlopen` to place its thread-locals, which `images`
/// relies on.
pub(super) fn check_version() -> io::Result<()> {
    // SAFETY: the result is a static C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let numbers = version.split('.').map_while(|number| number.parse::<u32>().ok());
    match numbers.ge([2, 34]) {
        true => Ok(()),
        false => Err(unsupported(format!("they need glibc 2.34 or later, and this is {version}"))),
    }
}

/// Turns the result of a pthread function into Rust's.
pub(super) fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}

fn exit_word_address() -> io::Result<usize> {
    let mut address = 0_usize;
    // SAFETY: the call writes one pointer.
    crate::descriptor::check(unsafe { libc::prctl(libc::PR_GET_TID_ADDRESS, &raw mut address) })?;
    Ok(address)
}

/// `cpu_id` is the second word of `struct rseq`, whose place glibc publishes.
fn processor_offset() -> Option<isize> {
    let (size, offset) = (symbol::<u32>(c"__rseq_size"), symbol::<isize>(c"__rseq_offset"));
    // SAFETY: where glibc has these two constants, it documents them with these types.
    let (size, offset) = unsafe { (*size.ok()?, *offset.ok()?) };
    (size > 0).then_some(offset + 4)
}
