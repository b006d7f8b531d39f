//! Ways to run a test on virtual threads.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use withy::Runtime;
use withy_harness::probes::switches_in;
use withy_harness::{alone, threads, wait_until, within_limit};
use withy_patch::VirtualThreads;

/// Far more waiters than [`assert_few_kernel_threads`] allows threads.
pub const CROWD: usize = 200;

pub fn try_run<T: Send>(threads: VirtualThreads, root: impl FnOnce() -> T + Send) -> io::Result<T> {
    threads.run(root)
}

pub fn on<T: Send + 'static>(threads: VirtualThreads, f: impl FnOnce() -> T + Send + 'static) -> T {
    within_limit(|| try_run(threads, f).unwrap())
}

/// Runs `f` as the root on one worker, without adopting threads.
pub fn virtually<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> T {
    on(VirtualThreads::new(Runtime::new()), f)
}

/// Runs `f` as the root on `workers`, where `thread::spawn` starts a virtual thread.
pub fn adopting<T: Send + 'static>(workers: usize, f: impl FnOnce() -> T + Send + 'static) -> T {
    on(threads_that_adopt(workers), f)
}

pub fn threads_that_adopt(workers: usize) -> VirtualThreads {
    VirtualThreads::new(Runtime::new().workers(workers)).adopt_threads(true)
}

/// Runs `f` on real threads, and then on adopted ones. What passes both ways is not told apart.
pub fn both_ways(f: fn()) {
    within_limit(f);
    adopting(1, f);
    adopting(3, f);
}

/// Runs `f` in a process of its own, on one worker that adopts threads.
pub fn adopting_alone(f: impl FnOnce() + Send + 'static) {
    alone(|| adopting(1, f));
}

/// For a test that is alone in its process. A batch of blocks may be in the making.
#[track_caller]
pub fn assert_few_kernel_threads() {
    let count = threads();
    assert!(count < CROWD / 4, "{count} kernel threads");
}

/// Has a crowd of threads `wait`, all at once and on few kernel threads, until `release`.
pub fn crowd_waits(wait: impl Fn() + Sync, release: impl FnOnce()) {
    let (arrived, left) = (AtomicUsize::new(0), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..CROWD {
            scope.spawn(|| {
                arrived.fetch_add(1, SeqCst);
                wait();
                left.fetch_add(1, SeqCst);
            });
        }
        wait_until("all wait", || arrived.load(SeqCst) == CROWD);
        // Some locks yield a few times before they wait.
        wait_until("none is ready", || switches_in(withy::yield_now) < CROWD as u64 / 10);
        assert_few_kernel_threads();
        assert_eq!(left.load(SeqCst), 0);
        release();
    });
}

pub fn own_id() -> libc::pthread_t {
    // SAFETY: this has no precondition.
    unsafe { libc::pthread_self() }
}

/// Whether the caller is a task, rather than a real thread.
pub fn is_task() -> bool {
    withy::Handle::current().is_some()
}

pub fn errno() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap()
}
