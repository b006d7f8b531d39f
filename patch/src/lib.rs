//! Makes unmodified blocking libraries yield to withy's scheduler.
//!
//! A library that opens its own `std::net` sockets blocks the worker that it runs on. This crate
//! defines libc's blocking calls (`recv`, `connect`, `poll`, `nanosleep` and the rest) in your
//! executable, where they take the place of libc's for std, for every crate and for shared C
//! libraries. Inside [`patched`] they suspend only the task. Anywhere else they are libc's own.
//!
//! ```
//! use std::io::{Read, Write};
//! use std::os::unix::net::UnixStream; // std's, not withy's
//!
//! let (mut ours, mut theirs) = UnixStream::pair()?;
//! let reply = withy::run(|| {
//!     // This task shares the thread, so it runs only once the read below has yielded.
//!     withy::spawn(move || theirs.write_all(b"hello"));
//!     let mut reply = String::new();
//!     // SAFETY: the read holds no thread lock and no thread-local.
//!     unsafe { withy_patch::patched(|| ours.read_to_string(&mut reply)) }.map(|_| reply)
//! })?;
//! assert_eq!(reply, "hello");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Thread locks, regular files and code that bypasses libc still block the worker. The manual's page
//! on the patch, `docs/patch.md`, lists what is patched and the way round the rest.
//!
//! [`VirtualThreads`] goes further. It gives each task thread-locals of its own, so that thread locks
//! and libraries with an event loop inside yield too.
//!
//! The crate needs 64-bit Linux and a dynamically linked glibc.

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64")))]
compile_error!(
    "withy-patch replaces functions of glibc, so it works only on 64-bit Linux with glibc"
);

#[cfg(target_feature = "crt-static")]
compile_error!(
    "withy-patch finds glibc's functions at run time, so it cannot work with crt-static"
);

#[allow(unsafe_code)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), expect(dead_code))]
mod loader;

#[allow(unsafe_code)]
mod descriptor;
mod mode;

#[allow(unsafe_code)]
mod cancel;
#[allow(unsafe_code)]
mod command;

#[allow(unsafe_code)]
mod interpose;
mod pause;

#[allow(unsafe_code)]
mod set;

mod retry;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[allow(unsafe_code)]
mod threads;

#[allow(unsafe_code)]
mod calls;

#[allow(unsafe_code)]
mod hooks;

mod install;

#[allow(unsafe_code)]
mod virtual_threads;

pub use virtual_threads::VirtualThreads;
use withy_runtime::internal::{self, Mode};

/// Runs `f` so that its blocking libc calls suspend the task, and not the worker.
///
/// This holds for the calling task until `f` returns. Tasks that `f` spawns, pool jobs and the bodies
/// of generators do not inherit it. On a plain thread, `f` just runs.
///
/// # Cancelling
///
/// A call that has to wait fails with `ETIMEDOUT` once a deadline of the task's has passed, and with
/// `ECANCELED` after any other cancel. So `with_timeout` bounds a library that has no timeout of its
/// own. The stream that the call was waiting for is shut down, so that nobody reads a stale reply from
/// it. A wait that begins after the cancel gets a short grace first, and a sleep runs its time.
///
/// ```
/// use std::{io::ErrorKind, net::UdpSocket, time::Duration};
///
/// let silent = UdpSocket::bind("127.0.0.1:0")?;
/// let result = withy::run(|| {
///     withy::with_timeout(Duration::from_millis(10), || {
///         // SAFETY: the call holds no thread lock and no thread-local.
///         unsafe { withy_patch::patched(|| silent.recv(&mut [0; 16])) }
///     })
/// });
/// assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Safety
///
/// Other tasks run on this thread in the middle of any call that waits, which the code in `f` was not
/// written to expect. Across such a call, it must not rely on having the thread to itself:
///
/// - It keeps no state in a thread-local that another task may use, such as a borrowed buffer or a
///   `scoped-tls` value.
/// - It holds no re-entrant lock, since that would let the thread's other tasks in. (An ordinary
///   lock is sound, but deadlocks the worker if one of them asks for it.)
///
/// A signal handler that interrupts `f` is part of the task. It must use [`unpatched`] for any call
/// but a `write` or `send` that is non-blocking or goes to stderr. And no signal handler may close a
/// descriptor that a patched call is using.
///
/// # Panics
///
/// If libc's functions have not been replaced, which is so when this crate is part of a shared
/// library that was loaded after libc.
#[allow(unsafe_code)]
pub unsafe fn patched<T>(f: impl FnOnce() -> T) -> T {
    install::arm();
    // SAFETY: the caller's promise.
    unsafe { internal::in_mode(Mode::Patched, f) }
}

/// From now on, runs every task of every runtime as if inside [`patched`].
///
/// Plain threads and the pool are not affected. It cannot be undone, except with [`unpatched`].
///
/// ```
/// use std::time::Duration;
///
/// // SAFETY: these tasks hold no thread lock and no thread-local.
/// unsafe { withy_patch::patch_all() };
/// withy::run(|| {
///     // A thousand sleeps, side by side on one thread.
///     withy::scope(|scope| {
///         for _ in 0..1000 {
///             scope.spawn(|| std::thread::sleep(Duration::from_millis(50)));
///         }
///     })
/// });
/// ```
///
/// # Safety
///
/// What [`patched`] asks of its closure must hold for all code that any task runs outside
/// [`unpatched`].
///
/// # Panics
///
/// As [`patched`] does.
#[allow(unsafe_code)]
pub unsafe fn patch_all() {
    install::arm();
    mode::patch_all();
}

/// Runs `f` with libc's own calls, which block the worker, even inside [`patched`] or after
/// [`patch_all`].
///
/// Use it for a short call during which no other task may run, such as one made under a thread lock.
/// Tasks that `f` spawns and the bodies of generators do not inherit it.
///
/// ```
/// use std::{io::Write, net::TcpStream, sync::Mutex};
///
/// fn audit(log: &Mutex<TcpStream>, line: &str) -> std::io::Result<()> {
///     withy_patch::unpatched(|| writeln!(log.lock().unwrap(), "{line}"))
/// }
/// ```
pub fn unpatched<T>(f: impl FnOnce() -> T) -> T {
    mode::unpatched(f)
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/patch.md")]
mod manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/virtual-threads.md")]
mod manual_on_virtual_threads {}
