//! Accepting without blocking, although a duplicate of the listener may have changed its mode.
//!
//! `accept` has no flag against blocking: only `O_NONBLOCK`, which all duplicates share. Whoever is
//! handed one may clear that flag, as `into_std` does, and then counts on its own `accept` blocking. So
//! a listener that has been shared looks at the flag before each `accept`. If it is clear and a client
//! waits, the listener sets it for that one call, since the other holder may take the client first.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::PollFlags;
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, ioctl_fionbio};

use super::{MODES, Socket, StdSocket, reports};

impl<T: StdSocket> Socket<T> {
    /// Calls `accept` on this listener, such that it gives `WouldBlock` if there is no client.
    pub(crate) fn try_accept<R>(&self, accept: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        let listener = self.green.get_ref();
        // XNU finds that the process has no descriptor to spare only after it has taken the client
        // from the backlog, and then drops it.
        if cfg!(any(target_vendor = "apple", withy_portable)) {
            listener.as_fd().try_clone_to_owned()?;
        }
        let is_nonblocking = || fcntl_getfl(listener).map(|it| it.contains(OFlags::NONBLOCK));
        if !self.is_shared.load(Relaxed) {
            return accept(listener);
        }
        let relying = MODES.read();
        if is_nonblocking()? {
            return accept(listener);
        }
        drop(relying);
        if !reports(listener, PollFlags::IN | PollFlags::HUP | PollFlags::ERR) {
            return Err(Errno::AGAIN.into());
        }
        let _changing = MODES.write();
        let was_nonblocking = is_nonblocking()?;
        ioctl_fionbio(listener, true)?;
        let accepted = accept(listener);
        // This fails only after a `close`, and must not lose the client.
        let _ = ioctl_fionbio(listener, was_nonblocking);
        accepted
    }
}
