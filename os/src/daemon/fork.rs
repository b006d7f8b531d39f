//! Forks a process that has one thread, and detaches the copy from its terminal.

#![allow(unsafe_code)]

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::process::{self, Pid, WaitOptions};

/// The kernel still counts a thread for a moment after it was joined. This many looks, a
/// millisecond apart, tell that from a thread that lives.
const LOOKS: usize = 250;

/// Proof that the process has one thread. Its holder must start none before it forks.
pub(super) struct OnlyThread(());

pub(super) enum Side {
    Starter,
    /// The starter must be told if detaching failed.
    Daemon(io::Result<()>),
}

impl OnlyThread {
    pub(super) fn check() -> io::Result<Self> {
        if withy_runtime::Handle::current().is_some() {
            return Err(io::Error::other("cannot start a daemon inside a runtime: start it first"));
        }
        for _ in 0..LOOKS {
            match num_threads::is_single_threaded().or_else(never_had_threads) {
                Some(true) => return Ok(Self(())),
                Some(false) => thread::sleep(Duration::from_millis(1)),
                None => {
                    return Err(io::Error::other(
                        "cannot start a daemon: cannot count this process's threads; is /proc mounted?",
                    ));
                }
            }
        }
        Err(io::Error::other(
            "cannot start a daemon from a process with a second thread: start it before any \
             thread, and before `termination`",
        ))
    }

    /// Returns twice: in the caller, and in a grandchild that is in a session of its own.
    pub(super) fn fork_daemon(self) -> io::Result<Side> {
        // Both processes would print whatever is still buffered.
        let _ = io::stdout().flush();
        let Some(child) = self.fork()? else { return Ok(Side::Daemon(self.detach())) };
        // The child ends at once. This fails only if SIGCHLD is ignored, which leaves no zombie.
        let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
        Ok(Side::Starter)
    }

    fn detach(&self) -> io::Result<()> {
        process::setsid()?;
        // Only a session's leader can gain a terminal, so the leader leaves.
        if self.fork()?.is_some() {
            signal_hook::low_level::exit(0);
        }
        let others_write = Mode::WGRP | Mode::WOTH;
        process::umask(process::umask(others_write) | others_write);
        Ok(process::chdir("/")?)
    }

    /// Gives the parent the child's id, and the child `None`.
    fn fork(&self) -> io::Result<Option<Pid>> {
        // SAFETY: `self` shows that this is the only thread, so no lock is held, and no value is
        // half changed, by a thread that the child lacks.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            id => Ok(Pid::from_raw(id)),
        }
    }
}

/// glibc's own record, for where `/proc` has no count: in a chroot, or under qemu-user.
fn never_had_threads() -> Option<bool> {
    // SAFETY: the name is a C string. The symbol, where it exists, is a `char` that any thread may
    // read at any time, and that is written only while the process has one thread.
    unsafe {
        let flag = libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr());
        (!flag.is_null()).then(|| flag.cast::<u8>().read_volatile() != 0)
    }
}
