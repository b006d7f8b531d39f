//! What all the virtual threads of a process share.
//!
//! Until it is published, the hooks in this folder pass every call on. The child of a fork goes back to
//! that state, since the locks here may be held by threads that it does not have.

use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::{io, ptr};

use withy_runtime::internal;

use super::glibc::{self, Layout};
use super::images;
use super::lock::Lock;
use super::slots::Slots;
use super::table::Table;
use crate::mode;

static PUBLISHED: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

pub(super) struct Process {
    pub(super) layout: Layout,
    pub(super) futexes: Table,
    /// How often the couriers have been called. They sleep on it.
    calls: AtomicU32,
    /// The lock is held for as long as any ghost has a kernel thread, and during `setuid` and its like.
    /// Those signal each thread and wait for its answer, which one that is vanishing never gives.
    pub(super) slots: Lock<Slots>,
}

impl Process {
    pub(super) fn new(layout: Layout) -> Self {
        let slots = Lock::new(Slots::new(images::total_size()));
        Self { layout, futexes: Table::new(4096), calls: AtomicU32::new(0), slots }
    }

    #[inline]
    pub(super) fn get() -> Option<&'static Self> {
        // SAFETY: only `publish` stores a pointer, and it is never freed.
        unsafe { PUBLISHED.load(Ordering::Acquire).as_ref() }
    }

    /// Wakes as [`Table::wake`] does, wherever the caller is.
    pub(super) fn wake(
        &self,
        address: usize,
        bits: u32,
        limit: u32,
        kernel: impl FnOnce(u32) -> u32,
    ) -> u32 {
        let courier = (!internal::may_wake()).then_some(|| self.call_couriers());
        self.futexes.wake(address, bits, limit, kernel, courier)
    }

    /// It does not allocate, and takes no lock of the runtime's.
    pub(super) fn call_couriers(&self) {
        self.calls.fetch_add(1, Ordering::SeqCst);
        self.futex_on_calls(libc::FUTEX_WAKE, i32::MAX as u32);
    }

    pub(super) fn count_calls(&self) -> u32 {
        self.calls.load(Ordering::SeqCst)
    }

    /// Sleeps if the count of calls is still `seen`. It may return early.
    pub(super) fn wait_for_call(&self, seen: u32) {
        self.futex_on_calls(libc::FUTEX_WAIT, seen);
    }

    fn futex_on_calls(&self, command: libc::c_int, value: u32) {
        let (word, forever) = (self.calls.as_ptr(), ptr::null::<libc::timespec>());
        // SAFETY: the word outlives the call.
        unsafe {
            libc::syscall(libc::SYS_futex, word, command | libc::FUTEX_PRIVATE_FLAG, value, forever)
        };
    }

    pub(super) fn publish(self) -> io::Result<&'static Self> {
        extern "C" fn after_fork() {
            PUBLISHED.store(ptr::null_mut(), Ordering::Relaxed);
        }
        // SAFETY: the handler only writes a word.
        glibc::check(unsafe { libc::pthread_atfork(None, None, Some(after_fork)) })?;
        let process: &'static Self = Box::leak(Box::new(self));
        PUBLISHED.store(ptr::from_ref(process).cast_mut(), Ordering::SeqCst);
        Ok(process)
    }
}

/// Whether the caller is a virtual thread that may be suspended here.
#[inline]
pub(super) fn may_suspend() -> bool {
    Process::get().is_some() && internal::is_virtual() && mode::is_patched()
}
