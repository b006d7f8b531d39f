//! Turning the hooks on for plain tasks.

use withy_runtime::internal::{self, Mode};

use crate::{install, mode};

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
/// # Panics
///
/// If libc's functions have not been replaced, which is so when this crate is part of a shared
/// library that was loaded after libc.
pub unsafe fn patched<T>(f: impl FnOnce() -> T) -> T {
    install::arm();
    // SAFETY: the caller's promise.
    unsafe { internal::in_mode(Mode::Patched, f) }
}

/// From now on, runs every task of every runtime as if inside [`patched`].
///
/// Plain threads and the pool are not affected. It cannot be undone, except with [`unpatched`](crate::unpatched).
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
/// [`unpatched`](crate::unpatched).
///
/// # Panics
///
/// As [`patched`] does.
pub unsafe fn patch_all() {
    install::arm();
    mode::patch_all();
}
