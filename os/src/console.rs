//! The process's one token for Ctrl-C, on Windows.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex, PoisonError};

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;
use withy_runtime::CancelToken;

static TOKEN: LazyLock<CancelToken> = LazyLock::new(CancelToken::new);

/// A token that the first Ctrl-C or Ctrl-Break cancels. A second one ends the process, as it would
/// have with no handler, even if every worker is stuck. Closing the console ends it at once.
///
/// Every call returns the same token, inside a runtime or outside. The first call installs the
/// handler for good.
///
/// # Errors
///
/// Fails if the system refuses the handler.
///
/// # Examples
///
/// ```no_run
/// use std::time::Duration;
///
/// let termination = withy::os::termination()?;
/// withy::run(|| {
///     termination.run(|| while withy::sleep(Duration::from_secs(1)).is_ok() {});
///     println!("shutting down");
/// });
/// # std::io::Result::Ok(())
/// ```
pub fn termination() -> io::Result<CancelToken> {
    static IS_INSTALLED: Mutex<bool> = Mutex::new(false);

    let mut is_installed = IS_INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: `on_event` has the form of a handler.
    if !*is_installed && unsafe { SetConsoleCtrlHandler(Some(on_event), true.into()) } == 0 {
        let error = io::Error::last_os_error();
        return Err(io::Error::new(error.kind(), format!("cannot watch for Ctrl-C: {error}")));
    }
    *is_installed = true;
    Ok(TOKEN.clone())
}

/// The system calls this on a new thread, and ends the process unless it gives true.
extern "system" fn on_event(event: u32) -> BOOL {
    static HAS_COME: AtomicBool = AtomicBool::new(false);

    let is_first = matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT) && !HAS_COME.swap(true, SeqCst);
    if is_first {
        TOKEN.cancel();
    }
    is_first.into()
}
