//! Accepting without blocking, although a duplicate of the listener may have changed its mode.
//!
//! `accept` has no flag against blocking: only `O_NONBLOCK`, which all duplicates share. Whoever is
//! handed one may clear that flag, as `into_std` does, and then counts on its own `accept` blocking. So
//! a listener that has been shared looks at the flag before each `accept`. If it is clear and a client
//! waits, the listener sets it for that one call, since the other holder may take the client first.
//!
//! Windows does not tell of the flag, so it could not be put back. There a shared listener accepts only
//! while a client waits, and the process's listeners take turns at that.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::PollFlags;
use rustix::io::{Errno, ioctl_fionbio};

use super::{MODES, Socket, StdSocket};
use crate::sys;

impl<T: StdSocket> Socket<T> {
    /// Calls `accept` on this listener, such that it gives `WouldBlock` if there is no client.
    pub(crate) fn try_accept<R>(&self, accept: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        // Taking `MODES` may block, so the listener is opened only afterwards.
        let open = || sys::open(self.green.get_ref());
        // XNU finds that the process has no descriptor to spare only after it has taken the client
        // from the backlog, and then drops it.
        if cfg!(any(target_vendor = "apple", withy_portable)) {
            // A duplicate's number must be 3 or more, and a limit below that gives `EINVAL`.
            let is_below_3 = |error: &io::Error| error.kind() == io::ErrorKind::InvalidInput;
            let spare = sys::borrow(&*open()?).try_clone_to_owned();
            spare.map_err(|error| if is_below_3(&error) { Errno::MFILE.into() } else { error })?;
        }
        if !self.is_shared.load(Relaxed) {
            return accept(&*open()?);
        }
        let relying = MODES.read();
        if sys::is_nonblocking(&*open()?)? == Some(true) {
            return accept(&*open()?);
        }
        drop(relying);
        let check_for_client = |listener: &T| {
            let has_one = sys::reports(listener, PollFlags::IN | PollFlags::HUP | PollFlags::ERR);
            if has_one { Ok(()) } else { Err(Errno::AGAIN) }
        };
        check_for_client(&*open()?)?;
        let _changing = MODES.write();
        let listener = &*open()?;
        let Some(was_nonblocking) = sys::is_nonblocking(listener)? else {
            check_for_client(listener)?;
            return accept(listener);
        };
        ioctl_fionbio(listener, true)?;
        let accepted = accept(listener);
        // This fails only after a `close`, and must not lose the client.
        let _ = ioctl_fionbio(listener, was_nonblocking);
        accepted
    }
}
