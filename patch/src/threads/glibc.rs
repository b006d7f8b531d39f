//! What virtual threads need to know about glibc's thread control block. It is found by looking at
//! live threads, and `self_test` then puts it to the test.

use std::ffi::{CStr, c_int};
use std::{io, ptr, thread};

use super::cpu::thread_pointer;

/// The control block is longer than this, and has the fields that are looked for within it.
const SEARCHED: usize = 1024;

/// Offsets from the thread pointer.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The thread's id, which glibc signals and writes into the mutexes that the thread owns.
    pub(super) id: usize,
    /// The word that the kernel clears when the thread ends, and that `pthread_join` waits on.
    pub(super) exit_word: usize,
    /// The number of the processor, which the kernel keeps up to date if glibc uses rseq.
    pub(super) processor: Option<isize>,
}

impl Layout {
    pub(super) fn find() -> io::Result<Self> {
        let look = || thread::Builder::new().spawn(|| (id_offsets(), exit_word_offset()));
        let (first, second) = (look()?, look()?);
        let [(mut ids, exit_word), (other_ids, other_exit_word)] =
            [first, second].map(|thread| thread.join().expect("looking does not panic"));
        // Another field may equal one thread's id by chance, but hardly those of two.
        ids.retain(|offset| other_ids.contains(offset));
        let [id] = ids[..] else {
            return Err(unsupported("glibc does not keep a thread's id in its control block"));
        };
        let exit_word = exit_word?;
        if exit_word >= SEARCHED || exit_word != other_exit_word? {
            return Err(unsupported("glibc does not wait for a thread on its control block"));
        }
        Ok(Self { id, exit_word, processor: processor_offset() })
    }

    /// The block that the calling kernel thread was started with, whichever it is on now. It uses no
    /// thread-local, and is safe in a signal handler.
    pub(super) fn kernel_threads_block(self) -> Option<usize> {
        exit_word_address().ok().map(|address| address - self.exit_word)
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

fn id_offsets() -> Vec<usize> {
    // SAFETY: no memory is passed.
    let id = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
    let word = |offset| ptr::with_exposed_provenance::<u32>(thread_pointer() + offset);
    // SAFETY: the words are in the caller's control block.
    (0..SEARCHED).step_by(4).filter(|&at| unsafe { word(at).read_volatile() } == id).collect()
}

fn exit_word_offset() -> io::Result<usize> {
    let address = exit_word_address().map_err(|error| {
        unsupported(format!("the kernel refuses prctl(PR_GET_TID_ADDRESS): {error}"))
    })?;
    Ok(address.wrapping_sub(thread_pointer()))
}

fn exit_word_address() -> io::Result<usize> {
    let mut address = 0_usize;
    // SAFETY: the call writes one pointer.
    crate::descriptor::check(unsafe { libc::prctl(libc::PR_GET_TID_ADDRESS, &raw mut address) })?;
    Ok(address)
}

/// `cpu_id` is the second word of `struct rseq`, whose place glibc publishes.
fn processor_offset() -> Option<isize> {
    // SAFETY: where glibc has these two constants, it documents them with these types.
    unsafe {
        let size = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_size".as_ptr()).cast::<u32>();
        let offset = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<isize>();
        size.as_ref().filter(|&&size| size > 0).and(offset.as_ref()).map(|offset| offset + 4)
    }
}
