//! What virtual threads need to know about glibc's thread control block. glibc describes most of it for
//! debuggers, and `self_test` puts the rest to the test.

use std::ffi::{CStr, c_int, c_void};
use std::{io, mem, ptr};

use super::cpu::thread_pointer;

/// Offsets from the thread pointer.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The thread's id, which glibc signals and writes into the mutexes that the thread owns.
    pub(super) id: isize,
    /// The word that the kernel clears when the thread ends, and that `pthread_join` waits on.
    pub(super) exit_word: isize,
    /// `None` if glibc does not use rseq.
    pub(super) rseq: Option<Rseq>,
}

/// The area in which the kernel keeps the number of a thread's processor.
#[derive(Clone, Copy)]
pub(super) struct Rseq {
    pub(super) offset: isize,
    pub(super) len: usize,
}

impl Layout {
    /// The caller must be a real thread.
    pub(super) fn find() -> io::Result<Self> {
        // SAFETY: this is the type that libthread_db reads.
        let size = unsafe { *symbol::<u32>(c"_thread_db_sizeof_pthread")? };
        let exit_word = exit_word_address().map_err(|error| {
            unsupported(format!("the kernel refuses prctl(PR_GET_TID_ADDRESS): {error}"))
        })?;
        let exit_word = exit_word.wrapping_sub(thread_pointer()) as isize;
        if !(0..size as isize).contains(&(exit_word - control_block_offset())) {
            return Err(unsupported("glibc does not wait for a thread on its control block"));
        }
        let id = offset_of(c"_thread_db_pthread_tid", size_of::<libc::pid_t>())?;
        Ok(Self { id, exit_word, rseq: Rseq::find() })
    }

    /// The block that the calling kernel thread was started with, whichever it is on now. It uses no
    /// thread-local, and is safe in a signal handler.
    pub(super) fn kernel_threads_block(self) -> Option<usize> {
        exit_word_address().ok().map(|address| address.wrapping_add_signed(-self.exit_word))
    }
}

impl Rseq {
    fn find() -> Option<Self> {
        /// The kernel takes no shorter area, however few of its fields are in use.
        const LEAST_LEN: usize = 32;
        let (size, offset) = (symbol::<u32>(c"__rseq_size"), symbol::<isize>(c"__rseq_offset"));
        // SAFETY: where glibc has these two constants, it documents them with these types.
        let (size, offset) = unsafe { (*size.ok()? as usize, *offset.ok()?) };
        (size > 0).then_some(Self { offset, len: size.max(LEAST_LEN) })
    }

    /// The offset of `cpu_id`, which is the area's second word.
    pub(super) fn processor(self) -> isize {
        self.offset + 4
    }
}

/// Where a field of the control block lies, from the thread pointer. `description` names the record that
/// glibc keeps of it for debuggers. It fails unless the field has `size` bytes.
pub(super) fn offset_of(description: &CStr, size: usize) -> io::Result<isize> {
    // SAFETY: this is the type that libthread_db reads.
    let [bits, count, offset] = unsafe { *symbol::<[u32; 3]>(description)? };
    match (bits * count) as usize == 8 * size {
        true => Ok(control_block_offset() + offset as isize),
        false => Err(unsupported(format!("with this glibc, {description:?} has an unknown size"))),
    }
}

/// How many bytes at the top of a thread's memory hold its control block and its thread-locals, with the
/// reserve for those of libraries that are loaded later.
pub(super) fn static_tls_size() -> Option<usize> {
    // On AArch64, glibc's count leaves out the control block, which lies below the thread pointer.
    if cfg!(not(target_arch = "x86_64")) {
        return None;
    }
    type Function = unsafe extern "C" fn(size: &mut usize, alignment: &mut usize);
    let function = symbol::<c_void>(c"_dl_get_tls_static_info").ok()?;
    let mut size = 0;
    // SAFETY: it has had this signature since glibc 2.3.
    unsafe { mem::transmute::<*mut c_void, Function>(function)(&mut size, &mut 0) };
    Some(size)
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
