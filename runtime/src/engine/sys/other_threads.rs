//! Looking at another kernel thread of this process while it runs. Only Linux can.

pub(crate) use self::imp::{cpu_time, thread_id, trace_thread};

#[cfg(all(target_os = "linux", not(all(test, withy_loom))))]
mod imp {
    use std::sync::Mutex;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicU32, AtomicUsize};
    use std::time::{Duration, Instant};
    use std::{fs, mem, process, ptr, thread};

    /// The kernel's id for the calling thread.
    pub(crate) fn thread_id() -> u32 {
        rustix::thread::gettid().as_raw_nonzero().get() as u32
    }

    /// How long that thread has computed.
    pub(crate) fn cpu_time(thread: u32) -> Option<Duration> {
        // The kernel's encoding of a thread's scheduler clock, which `pthread_getcpuclockid` gives too.
        let (clock, mut time) = (!(thread as i32) << 3 | 6, libc::timespec::default());
        // SAFETY: the call writes one `timespec`.
        let is_read = thread != 0 && unsafe { libc::clock_gettime(clock, &mut time) } == 0;
        is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// Its default action is to do nothing, so one that arrives late is harmless.
    const SIGNAL: libc::c_int = libc::SIGURG;
    /// A thread that blocks the signal never answers.
    const PATIENCE: Duration = Duration::from_millis(200);

    /// The thread that is asked; `WRITING` once it has taken the request, and 0 once it has answered.
    static ASKED: AtomicU32 = AtomicU32::new(0);
    const WRITING: u32 = u32::MAX;
    static FRAMES: [AtomicUsize; 128] = [const { AtomicUsize::new(0) }; 128];

    extern "C" fn write_frames(_signal: libc::c_int) {
        if ASKED.compare_exchange(thread_id(), WRITING, SeqCst, SeqCst).is_ok() {
            let mut places = FRAMES.iter();
            let note = |frame: &backtrace::Frame| {
                places.next().map(|place| place.store(frame.ip().addr(), SeqCst)).is_some()
            };
            // SAFETY: this is `_Unwind_Backtrace`, which any threads may call at once.
            unsafe { backtrace::trace_unsynchronized(note) };
            ASKED.store(0, SeqCst);
        }
    }

    /// That thread's return addresses, innermost first, which it gives in a signal handler.
    ///
    /// It gives none if the program uses that signal itself, or if the thread is in a system call other than
    /// a futex's wait with no timeout: the signal could make that call fail with `EINTR`. It still can if the
    /// thread is just about to make one.
    pub(crate) fn trace_thread(thread: u32) -> Vec<usize> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let call =
            fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap_or_default();
        let is_safe = match call.split_whitespace().collect::<Vec<_>>()[..] {
            ["running"] => true,
            [number, _, _, _, timeout, ..] => {
                number.parse() == Ok(libc::SYS_futex) && timeout == "0x0"
            }
            _ => false,
        };
        let _alone = ONE_AT_A_TIME.lock();
        if !is_safe || ASKED.load(SeqCst) != 0 {
            return Vec::new();
        }
        // SAFETY: all zeros is a valid `sigaction`, and the handler does not allocate. The unwinder of
        // glibc 2.35 and later takes no lock either, unless a JIT compiler has registered frames with it.
        unsafe {
            let (mut ours, mut before): (libc::sigaction, libc::sigaction) = mem::zeroed();
            libc::sigaction(SIGNAL, ptr::null(), &mut before);
            if before.sa_sigaction != libc::SIG_DFL {
                return Vec::new();
            }
            (ours.sa_sigaction, ours.sa_flags) =
                (write_frames as *const () as usize, libc::SA_RESTART);
            libc::sigaction(SIGNAL, &ours, ptr::null_mut());
            FRAMES.iter().for_each(|place| place.store(0, SeqCst));
            ASKED.store(thread, SeqCst);
            libc::syscall(libc::SYS_tgkill, process::id(), thread, SIGNAL);
            let began = Instant::now();
            while ASKED.load(SeqCst) != 0 && began.elapsed() < PATIENCE {
                thread::sleep(Duration::from_micros(100));
            }
            let _ = ASKED.compare_exchange(thread, 0, SeqCst, SeqCst);
            let mut meanwhile = ours;
            libc::sigaction(SIGNAL, &before, &mut meanwhile);
            if meanwhile.sa_sigaction != ours.sa_sigaction {
                libc::sigaction(SIGNAL, &meanwhile, ptr::null_mut());
            }
        }
        FRAMES.iter().map(|place| place.load(SeqCst)).take_while(|&address| address != 0).collect()
    }
}

#[cfg(not(all(target_os = "linux", not(all(test, withy_loom)))))]
mod imp {
    pub(crate) fn thread_id() -> u32 {
        0
    }

    pub(crate) fn cpu_time(_thread: u32) -> Option<std::time::Duration> {
        None
    }

    pub(crate) fn trace_thread(_thread: u32) -> Vec<usize> {
        Vec::new()
    }
}
