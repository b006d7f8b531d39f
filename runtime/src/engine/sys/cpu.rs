//! The registers that belong to a thread and that a switch of stacks leaves alone.

pub(crate) use self::arch::*;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod arch {
    use std::arch::asm;
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

    /// The address that thread-locals are found by.
    #[inline]
    pub(crate) fn thread_pointer() -> usize {
        let pointer;
        // SAFETY: by the ABI, the word at the thread pointer holds that pointer.
        unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags)) };
        pointer
    }

    /// # Safety
    ///
    /// The kernel must allow `wrfsbase`, and `pointer` must be that of thread-locals which no other
    /// thread runs on. The calling function must use no thread-local: it may have cached the address.
    #[inline]
    pub(crate) unsafe fn set_thread_pointer(pointer: usize) {
        // SAFETY: the caller's promise.
        unsafe { asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags)) };
    }

    /// For prefetching.
    #[inline(always)]
    pub(crate) fn stack_pointer() -> usize {
        let pointer;
        // SAFETY: it only copies a register.
        unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
        pointer
    }

    /// The rounding modes and exception masks of SSE and of the x87.
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct FloatModes(u32, u16);

    impl FloatModes {
        pub(crate) const DEFAULT: Self = Self(0x1f80, 0x37f);

        /// Makes these the thread's modes, and gives the ones before.
        #[inline]
        pub(crate) fn install(self) -> Self {
            let mut old = self;
            // SAFETY: each instruction moves one field, and loads only what was stored so before.
            unsafe {
                asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &mut old.0, in(reg) &mut old.1);
                if old != self {
                    asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &self.0, in(reg) &self.1);
                }
            }
            old
        }
    }

    /// Starts to load `lines` cache lines from `address` on, which need not be valid.
    #[inline]
    pub(crate) fn prefetch(address: usize, lines: usize) {
        for line in 0..lines {
            let line = std::ptr::without_provenance(address.wrapping_add(line * 64));
            // SAFETY: a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(line) };
        }
    }
}

#[cfg(all(target_os = "linux", target_arch = "aarch64"))]
mod arch {
    use std::arch::asm;

    /// The address that thread-locals are found by.
    #[inline]
    pub(crate) fn thread_pointer() -> usize {
        let pointer;
        // SAFETY: it only copies a register.
        unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags)) };
        pointer
    }

    /// # Safety
    ///
    /// `pointer` must be that of thread-locals which no other thread runs on. The calling function must
    /// use no thread-local: it may have cached the address.
    #[inline]
    pub(crate) unsafe fn set_thread_pointer(pointer: usize) {
        // SAFETY: the caller's promise.
        unsafe { asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags)) };
    }

    /// The rounding mode and the other settings in `FPCR`.
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct FloatModes(u64);

    impl FloatModes {
        pub(crate) const DEFAULT: Self = Self(0);

        /// Makes these the thread's modes, and gives the ones before.
        #[inline]
        pub(crate) fn install(self) -> Self {
            let old;
            // SAFETY: it writes only the default, or what was read from the register before.
            unsafe {
                asm!("mrs {}, fpcr", out(reg) old, options(nostack));
                if old != self.0 {
                    asm!("msr fpcr, {}", in(reg) self.0, options(nostack));
                }
            }
            Self(old)
        }
    }
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod arch {
    /// The address that thread-locals are found by.
    pub(crate) fn thread_pointer() -> usize {
        unreachable!("tasks have thread-locals of their own only on x86-64 and AArch64 Linux")
    }

    pub(crate) unsafe fn set_thread_pointer(_pointer: usize) {}

    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct FloatModes;

    impl FloatModes {
        pub(crate) const DEFAULT: Self = Self;

        pub(crate) fn install(self) -> Self {
            self
        }
    }
}

/// For prefetching, which has been shown to pay only on x86-64.
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
pub(crate) fn stack_pointer() -> usize {
    0
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
pub(crate) fn prefetch(_address: usize, _lines: usize) {}
