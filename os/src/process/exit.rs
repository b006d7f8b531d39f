//! Waits for a child's exit, and sees to it that every child is reaped.

use std::io;
use std::process::{Child, ExitStatus};
use std::thread;

use withy_runtime::internal::log;
use withy_runtime::internal::{pidfd, spend_budget, unpatched, wait_for_child};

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
        spend_budget()?;
        let id = self.id().cast_signed();
        wait_for_child(|| pidfd(id), || self.try_wait())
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
            let reaper =
                thread::Builder::new().name("withy-reaper".to_owned()).stack_size(REAPER_STACK);
            if let Err(error) = unpatched(|| reaper.spawn(move || child.wait())) {
                log::warn!("process {id} will become a zombie: no thread to wait for it: {error}");
            }
        }
    }
}
