//! What withy's tests share. Everything here fails rather than hangs.

pub mod heap;
mod logs;
#[cfg(target_os = "linux")]
pub mod old_kernel;
pub mod portable;
#[cfg(target_os = "linux")]
pub mod postgres;
pub mod probes;
mod process;
#[cfg_attr(windows, path = "windows.rs")]
pub mod system;
mod waiters;

use std::io::{self, Write};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use withy_runtime::{Handle, Runtime};

pub use self::logs::{capture_logs, capture_logs_with, logs};
pub use self::process::{alone, command, in_child, in_child_with};
pub use self::system::{open_descriptors, threads};

/// Far more than any test needs, even under an emulator on a busy machine.
const LIMIT: Duration = Duration::from_secs(120);

/// Runs `f` on a new thread, and fails if it does not end.
pub fn within_limit<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> T {
    let (alive, ended) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("test").to_owned();
    let work = move || {
        let _alive = alive;
        f()
    };
    let thread = thread::Builder::new().name(name).spawn(work).expect("a thread starts");
    assert_ne!(ended.recv_timeout(LIMIT), Err(mpsc::RecvTimeoutError::Timeout), "the test hangs");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Whether `WITHY_TEST_BATCH` asks that every socket call that can go through io_uring does.
pub fn is_batching() -> bool {
    env::var_os("WITHY_TEST_BATCH").is_some()
}

/// `runtime`, with batching if [`is_batching`].
pub fn in_chosen_mode(runtime: Runtime) -> Runtime {
    if is_batching() { withy_runtime::internal::batch_every_call(runtime) } else { runtime }
}

/// Whether `WITHY_TEST_VIRTUAL` asks that [`run`], and so each function below, makes every task a virtual
/// thread. That needs the feature `virtual-threads`, which `cargo test --workspace` turns on.
pub fn on_virtual_threads() -> bool {
    env::var_os("WITHY_TEST_VIRTUAL").is_some()
}

/// Whether the tests run under AddressSanitizer.
pub fn is_sanitized() -> bool {
    env::var_os("ASAN_OPTIONS").is_some()
}

/// Whether `WITHY_KERNEL_THREADS` asks that [`run`] gives every task a kernel thread.
pub fn on_kernel_threads() -> bool {
    env::var_os("WITHY_KERNEL_THREADS").is_some()
}

/// Whether [`run`] gives every task thread-locals of its own, in either way.
pub fn on_threads() -> bool {
    on_virtual_threads() || on_kernel_threads()
}

/// [`Runtime::run`], or the same on virtual or kernel threads.
#[track_caller]
pub fn run<T: Send>(runtime: Runtime, root: impl FnOnce() -> T + Send) -> io::Result<T> {
    if on_kernel_threads() {
        return withy_runtime::internal::run_on_kernel_threads(runtime, root);
    }
    #[cfg(feature = "virtual-threads")]
    if on_virtual_threads() {
        return withy_patch::VirtualThreads::new(runtime).run(root);
    }
    assert!(!on_virtual_threads(), "WITHY_TEST_VIRTUAL needs `cargo test --workspace`");
    runtime.run(root)
}

/// Runs `f` as the root of `runtime`.
pub fn on<T: Send + 'static>(runtime: Runtime, f: impl FnOnce() -> T + Send + 'static) -> T {
    // These tests count on the order of tasks, which a turn on another thread would change.
    in_any_order(withy_runtime::internal::in_order(runtime), f)
}

fn in_any_order<T: Send + 'static>(runtime: Runtime, f: impl FnOnce() -> T + Send + 'static) -> T {
    within_limit(|| run(in_chosen_mode(runtime), f).expect("the runtime starts"))
}

/// Runs `f` as the root of a runtime with `count` workers.
pub fn on_workers<T: Send + 'static>(count: usize, f: impl FnOnce() -> T + Send + 'static) -> T {
    // Tasks on several workers have no order to count on.
    let runtime = Runtime::new().workers(count);
    if count == 1 { on(runtime, f) } else { in_any_order(runtime, f) }
}

/// Runs `f` as the root, under virtual time.
pub fn in_virtual_time<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> T {
    on(Runtime::new().virtual_time(true), f)
}

/// Runs `f` as the root on one worker, and then on three.
pub fn on_each_runtime(f: impl Fn() + Send + Sync + 'static) {
    let f = Arc::new(f);
    for count in [1, 3] {
        println!("on {count} workers");
        let f = f.clone();
        on_workers(count, move || f());
    }
}

/// Runs `f` as [`on_each_runtime`] does, and then on a plain thread.
pub fn everywhere(f: impl Fn() + Send + Sync + 'static) {
    let f = Arc::new(f);
    let in_task = f.clone();
    on_each_runtime(move || in_task());
    println!("on a plain thread");
    within_limit(move || f());
}

/// Asks `done` again and again until it says yes, while other tasks run.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + LIMIT / 2;
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        nap(Duration::from_millis(1));
    }
}

fn nap(time: Duration) {
    withy_runtime::shield(|| withy_runtime::sleep(time)).expect("a shielded sleep ends well");
}

/// Sleeps a little, and fails if the caller's runtime spins meanwhile.
#[track_caller]
pub fn assert_idle() {
    let handle = Handle::current().expect("the caller is a task");
    let before = handle.metrics();
    nap(Duration::from_millis(50));
    let after = handle.metrics();
    let (polls, switches) = (after.polls - before.polls, after.switches - before.switches);
    assert!(polls + switches < 100, "not idle: {polls} polls and {switches} switches");
}

/// The seeds for a property test: `count` of them, or only the one in `WITHY_SEED`.
///
/// Each is printed, so the output of a failed test ends with its seed.
pub fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let chosen =
        env::var("WITHY_SEED").ok().map(|seed| seed.parse().expect("WITHY_SEED is a number"));
    chosen
        .map_or(0..count, |seed: u64| seed..seed + 1)
        .inspect(|seed| println!("WITHY_SEED={seed}"))
}

/// Ends the calling test if `condition` holds, and reports the skip and its reason.
///
/// Use it on the test's own thread, before [`alone`].
#[macro_export]
macro_rules! skip_if {
    ($condition:expr, $reason:expr) => {
        if $condition {
            return $crate::report_skip($reason);
        }
    };
}

/// libtest cannot ignore a test that has begun, so this writes past its capture of the output.
#[doc(hidden)]
pub fn report_skip(reason: &str) {
    let test = thread::current();
    let line = format!("test {} ... SKIPPED: {reason}\n", test.name().unwrap_or("?"));
    io::stderr().write_all(line.as_bytes()).expect("stderr is open");
}
