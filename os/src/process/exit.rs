//! Waits for a child's exit, and sees to it that every child is reaped.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, ExitStatus};
use std::thread;
use std::time::Duration;

use withy_runtime::io::{Wait, wait};
use withy_runtime::sleep;

/// Without a descriptor to wait on, the pause between looks doubles from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LAST_PAUSE: Duration = Duration::from_millis(50);

const REAPER_STACK: usize = 64 * 1024;

/// Holds its child until it is dropped.
#[derive(Debug)]
pub(super) struct Process(Option<Child>);

impl Process {
    pub(super) fn new(child: Child) -> Self {
        Self(Some(child))
    }

    pub(super) fn id(&self) -> u32 {
        self.0.as_ref().expect("only `drop` takes the child").id()
    }

    pub(super) fn kill(&mut self) -> io::Result<()> {
        self.child().kill()
    }

    pub(super) fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child().try_wait()
    }

    pub(super) fn wait(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.try_wait()? {
            return Ok(status);
        }
        // The child is not reaped yet, so its id is still its own.
        if let Some(exit) = exit_descriptor(self.child()) {
            wait(Wait::Recv(exit.as_fd()))?;
        }
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(status) = self.try_wait()? {
                return Ok(status);
            }
            sleep(pause)?;
            pause = LAST_PAUSE.min(2 * pause);
        }
    }

    fn child(&mut self) -> &mut Child {
        self.0.as_mut().expect("only `drop` takes the child")
    }
}

impl Drop for Process {
    /// A thread, unlike a task, can outlive the runtime, and costs little beside a process.
    fn drop(&mut self) {
        let Some(mut child) = self.0.take() else { return };
        if let Ok(None) = child.try_wait() {
            let id = child.id();
            let reaper = thread::Builder::new().name("withy-reaper".to_owned());
            if let Err(error) = reaper.stack_size(REAPER_STACK).spawn(move || child.wait()) {
                log::warn!("process {id} will become a zombie: no thread to wait for it: {error}");
            }
        }
    }
}

/// A descriptor that becomes readable when the child ends. There is none before Linux 5.3, or when
/// descriptors have run out.
#[cfg(all(target_os = "linux", not(withy_portable)))]
fn exit_descriptor(child: &Child) -> Option<OwnedFd> {
    use rustix::process::{Pid, PidfdFlags, pidfd_open};
    pidfd_open(Pid::from_child(child), PidfdFlags::empty()).ok()
}

#[cfg(not(all(target_os = "linux", not(withy_portable))))]
fn exit_descriptor(_: &Child) -> Option<OwnedFd> {
    None
}
