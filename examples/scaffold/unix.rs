//! What the demos need of Unix. `windows.rs` has the same names.

use std::os::fd::{AsFd, BorrowedFd};
use std::{io, thread};

use rustix::net::RecvFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use withy::Handle;
use withy::os::Signals;

/// Has a receive on one of withy's sockets give `WouldBlock` if nothing has come.
pub const DONT_WAIT: RecvFlags = RecvFlags::DONTWAIT;

/// A socket in the form that `withy::io::wait` takes.
pub fn borrow(socket: &impl AsFd) -> BorrowedFd<'_> {
    socket.as_fd()
}

/// Each connection takes a descriptor, and the soft limit is often only 1,024.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        log::debug!("cannot raise the limit on descriptors: {error}");
    }
}

/// Listens for SIGUSR1 on a plain thread, since a dump is most wanted when the workers are stuck.
pub fn log_dumps(runtime: Handle) -> io::Result<()> {
    let mut signals = Signals::new(&[libc::SIGUSR1])?;
    thread::Builder::new().name("dumps".into()).spawn(move || {
        while signals.recv().is_ok() {
            log::info!("SIGUSR1: {}", runtime.dump());
        }
    })?;
    Ok(())
}

/// Whether a call failed because its socket's own timeout ran out.
pub fn is_timeout(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}
