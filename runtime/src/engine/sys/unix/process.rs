//! Forks, child processes, and the kernel's cheap clock.

use std::os::fd::OwnedFd;
use std::process;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

static FORKS: AtomicU32 = AtomicU32::new(0);
static PROCESS: AtomicU32 = AtomicU32::new(0);
static IN_CHILD: OnceLock<fn()> = OnceLock::new();

/// Makes sure that [`forks`] counts.
#[inline]
pub(crate) fn count_forks() {
    extern "C" fn forked() {
        FORKS.fetch_add(1, Relaxed);
        PROCESS.store(process::id(), Relaxed);
        IN_CHILD.get().inspect(|in_child| in_child());
    }
    static START: Once = Once::new();
    START.call_once(|| {
        PROCESS.store(process::id(), Relaxed);
        // SAFETY: the handler neither locks nor allocates.
        let code = unsafe { libc::pthread_atfork(None, None, Some(forked)) };
        assert_eq!(code, 0, "cannot register withy's fork handler: out of memory");
    });
}

/// Has the child of each fork call `in_child`. Only the first call counts.
pub(crate) fn on_fork(in_child: fn()) {
    count_forks();
    IN_CHILD.get_or_init(|| in_child);
}

/// How many forks lie between this process and the one that called [`count_forks`].
#[inline]
pub(crate) fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// False in a child that [`forks`] knows nothing of: one of `vfork`, which shares its parent's memory.
pub(crate) fn is_counted_process() -> bool {
    PROCESS.load(Relaxed) == process::id()
}

/// Ends the process with success, and runs no destructor.
pub(crate) fn exit_now() -> ! {
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(0) }
}

/// Nanoseconds on a clock that advances only every few milliseconds, and is cheaper to read than the time.
#[inline]
pub(crate) fn coarse_clock() -> u64 {
    #[cfg(not(target_vendor = "apple"))]
    use libc::CLOCK_MONOTONIC_COARSE as COARSE;
    #[cfg(target_vendor = "apple")]
    use libc::CLOCK_MONOTONIC_RAW_APPROX as COARSE;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`.
    unsafe { libc::clock_gettime(COARSE, &mut time) };
    // Apple's advances at each switch of threads, which is too often.
    let grain = if cfg!(target_vendor = "apple") { 1_000_000 } else { 1 };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64 / grain * grain
}

/// A descriptor that becomes readable when the process ends. There is none if `pid` is not one
/// process, without Linux 5.3 or later, or when descriptors have run out.
pub fn pidfd(pid: i32) -> Option<OwnedFd> {
    #[cfg(all(target_os = "linux", not(withy_portable)))]
    if pid > 0 {
        use rustix::process::{Pid, PidfdFlags, pidfd_open};
        return pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok();
    }
    let _ = pid;
    None
}
