//! The signals that a thread has blocked. Only on Linux do tasks have masks of their own, so
//! elsewhere a mask is always empty, and installing one does nothing.

use std::cell::Cell;

/// Signal `n` is bit `n - 1`, as in the kernel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SignalMask(pub(crate) u64);

thread_local! {
    /// The kernel thread's mask, if withy has set it.
    static INSTALLED: Cell<Option<SignalMask>> = const { Cell::new(None) };
}

impl SignalMask {
    /// The signals that the kernel may give to any thread: all but those that a thread causes itself.
    pub(crate) const FROM_OUTSIDE: Self = Self(!os::CAUSED_BY_THREAD);

    /// Asks the kernel for the caller's.
    pub(crate) fn current() -> Self {
        Self(os::replace(None))
    }

    /// Makes it the caller's. That takes a system call only if it is not the last that was installed.
    #[inline]
    pub(crate) fn install(self) {
        if INSTALLED.replace(Some(self)) != Some(self) {
            os::replace(Some(self.0));
        }
    }

    /// Notes that it has become the caller's in another way.
    #[inline]
    pub(crate) fn note_installed(self) {
        INSTALLED.set(Some(self));
    }
}

#[cfg(target_os = "linux")]
mod os {
    use std::{mem, ptr};

    use libc::{SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP};

    const fn bit(signal: libc::c_int) -> u64 {
        1 << (signal - 1)
    }

    pub(super) const CAUSED_BY_THREAD: u64 = bit(SIGBUS)
        | bit(SIGFPE)
        | bit(SIGILL)
        | bit(SIGPIPE)
        | bit(SIGSEGV)
        | bit(SIGSYS)
        | bit(SIGTRAP);

    #[cold]
    pub(super) fn replace(new: Option<u64>) -> u64 {
        // SAFETY: zeros are an empty set, and a set starts with the kernel's 64 bits.
        unsafe {
            let (mut set, mut old) = mem::zeroed::<(libc::sigset_t, libc::sigset_t)>();
            (&raw mut set).cast::<u64>().write(new.unwrap_or(0));
            libc::pthread_sigmask(libc::SIG_SETMASK, new.map_or(ptr::null(), |_| &set), &mut old);
            (&raw const old).cast::<u64>().read()
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    pub(super) const CAUSED_BY_THREAD: u64 = u64::MAX;

    pub(super) fn replace(_new: Option<u64>) -> u64 {
        0
    }
}
