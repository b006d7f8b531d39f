//! The process's one token for SIGINT and SIGTERM.

use std::io::{self, Read};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};
use withy_runtime::CancelToken;

/// A token that the first SIGINT or SIGTERM cancels. A second one ends the process, as it would
/// have with no handler, even if every worker is stuck.
///
/// Every call returns the same token, inside a runtime or outside. The first call installs the
/// handlers for good, and takes three descriptors and a thread that sleeps until the signal comes.
/// So call it after [`Daemon::start`](crate::Daemon::start), which allows no second thread.
///
/// # Errors
///
/// Fails if the system refuses the descriptors or the thread. The signals are then left as they were.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let termination = withy::os::termination()?;
/// # signal_hook::low_level::raise(libc::SIGTERM)?;
/// withy::run(|| {
///     termination.run(|| while withy::sleep(Duration::from_secs(1)).is_ok() {});
///     println!("shutting down");
/// });
/// # std::io::Result::Ok(())
/// ```
pub fn termination() -> io::Result<CancelToken> {
    static TOKEN: Mutex<Option<CancelToken>> = Mutex::new(None);

    let mut installed = TOKEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(token) = &*installed {
        return Ok(token.clone());
    }
    let token = CancelToken::new();
    cancel_on_signal(token.clone()).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot watch for SIGINT and SIGTERM: {error}"))
    })?;
    Ok(installed.insert(token).clone())
}

/// Cancelling takes locks, which a signal handler must not, so the handler wakes a thread to do it.
fn cancel_on_signal(token: CancelToken) -> io::Result<()> {
    // Whatever can run out comes first, since a handler cannot be taken back.
    let (mut reader, writer) = io::pipe()?;
    let writers = [(SIGINT, writer.try_clone()?), (SIGTERM, writer)];
    thread::Builder::new().name("withy-signals".to_owned()).spawn(move || {
        if reader.read_exact(&mut [0]).is_ok() {
            token.cancel();
        }
    })?;

    let signalled = Arc::new(AtomicBool::new(false));
    for (signal, writer) in writers {
        // Actions run in this order, so the first signal finds the flag still clear.
        flag::register_conditional_default(signal, Arc::clone(&signalled))?;
        flag::register(signal, Arc::clone(&signalled))?;
        low_level::pipe::register(signal, writer)?;
    }
    Ok(())
}
