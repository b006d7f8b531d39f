//! What all the virtual threads of a process share.
//!
//! Until it is published, the hooks in this folder pass every call on. The child of a fork goes back to
//! that state, since the locks here may be held by threads that it does not have.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use withy_runtime::internal;

use super::glibc::{self, Layout};
use super::images;
use super::lock::Lock;
use super::slots::Slots;
use super::std_thread::StdThread;
use super::table::Table;
use crate::mode;

static PUBLISHED: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

pub(super) struct Process {
    pub(super) layout: Layout,
    pub(super) static_tls_size: Option<usize>,
    pub(super) futexes: Table,
    pub(super) std_thread: StdThread,
    /// How often the couriers have been called. They sleep on it.
    calls: AtomicU32,
    /// The errand that waits for a courier, or null.
    pub(super) errand: AtomicPtr<()>,
    /// The lock is held for as long as any ghost has a kernel thread. `setuid` and its like take it too:
    /// they signal each thread and wait for its answer, which a thread that is becoming a ghost never gives.
    pub(super) slots: Lock<Slots>,
}

impl Process {
    pub(super) fn new(layout: Layout, std_thread: StdThread) -> Self {
        let slots = Lock::new(Slots::new(images::total_size()));
        Self {
            layout,
            static_tls_size: glibc::static_tls_size(),
            std_thread,
            futexes: Table::new(4096),
            calls: AtomicU32::new(0),
            errand: AtomicPtr::default(),
            slots,
        }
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
        futex(self.calls.as_ptr(), libc::FUTEX_WAKE, i32::MAX as u32);
    }

    pub(super) fn count_calls(&self) -> u32 {
        self.calls.load(Ordering::SeqCst)
    }

    /// Sleeps if the count of calls is still `seen`. It may return early.
    pub(super) fn wait_for_call(&self, seen: u32) {
        futex(self.calls.as_ptr(), libc::FUTEX_WAIT, seen);
    }

    pub(super) fn publish(self) -> &'static Self {
        let process: &'static Self = Box::leak(Box::new(self));
        PUBLISHED.store(ptr::from_ref(process).cast_mut(), Ordering::SeqCst);
        process
    }

    /// Turns the hooks off again, and gives what was published.
    pub(super) fn withdraw() -> Option<&'static Self> {
        Self::get().inspect(|_| PUBLISHED.store(ptr::null_mut(), Ordering::Relaxed))
    }
}

/// Waits or wakes, with no limit on the time.
pub(super) fn futex(word: *mut u32, command: libc::c_int, value: u32) {
    let forever = ptr::null::<libc::timespec>();
    // SAFETY: the kernel checks the address, and writes nothing.
    unsafe {
        libc::syscall(libc::SYS_futex, word, command | libc::FUTEX_PRIVATE_FLAG, value, forever)
    };
}

/// Whether the caller is a task on a block.
#[inline]
pub(super) fn is_virtual() -> bool {
    Process::get().is_some() && internal::is_virtual()
}

/// Whether the caller is a virtual thread that may be suspended here.
#[inline]
pub(super) fn may_suspend() -> bool {
    is_virtual() && mode::is_patched()
}
