//! Counts instructions by single-stepping, which needs no hardware counters and, unlike valgrind,
//! has room for a million stacks. The child marks stretches; its parent counts them.

use nix::sys::ptrace;
use nix::sys::signal::{Signal, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use std::io;
use std::process::Command;

/// Starts a stretch, and ends it. Only the parent sees it.
const MARK: Signal = Signal::SIGUSR2;

/// In the child: lets the parent step through the calling thread, which must be the main one.
pub fn allow_counting() {
    ptrace::traceme().expect("this process may be traced");
}

/// In the child: has the parent count the instructions of `stretch`.
pub fn counted(stretch: impl FnOnce()) {
    raise(MARK).expect("the signal exists");
    stretch();
    raise(MARK).expect("the signal exists");
}

/// In the parent: runs `command`, and returns the user-space instructions of each of its stretches.
pub fn count(command: &mut Command) -> io::Result<Vec<u64>> {
    let child = Pid::from_raw(command.spawn()?.id().cast_signed());
    let mut stretches = Vec::new();
    let mut current: Option<u64> = None;
    loop {
        let mut pass_on = None;
        match (waitpid(child, None)?, &mut current) {
            (WaitStatus::Stopped(_, Signal::SIGTRAP), Some(steps)) => *steps += 1,
            (WaitStatus::Stopped(_, MARK), None) => current = Some(0),
            (WaitStatus::Stopped(_, MARK), Some(_)) => stretches.extend(current.take()),
            (WaitStatus::Stopped(_, signal), _) => pass_on = Some(signal),
            (WaitStatus::Exited(_, 0), _) => return Ok(stretches),
            (end, _) => return Err(io::Error::other(format!("the child failed: {end:?}"))),
        }
        match current {
            Some(_) => ptrace::step(child, pass_on)?,
            None => ptrace::cont(child, pass_on)?,
        }
    }
}
