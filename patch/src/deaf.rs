//! Threads that take no signals.

use std::io;
use std::thread::{Builder, JoinHandle};

/// Starts a thread with every signal blocked. A program that blocks a signal in order to wait for it would
/// otherwise die of it on this thread.
pub(crate) fn spawn_deaf(
    name: &str,
    f: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let spawn = || Builder::new().name(name.to_owned()).spawn(f);
    #[cfg(not(unix))]
    return spawn();
    #[cfg(unix)]
    // SAFETY: zeros are a valid set, and each call is given whole ones.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}
