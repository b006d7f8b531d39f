//! Child processes whose pipes and exit a task can wait for.
//!
//! Build a [`Command`] as usual, and hand it to [`spawn`] or [`output`].

mod capture;
mod exit;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, ExitStatus, Output, Stdio};
use std::time::Duration;

use withy_runtime::internal::spend_budget_regardless;
use withy_runtime::io::Green;
use withy_runtime::{shield, with_timeout};

use exit::Process;

/// How long a caller that gave up still waits for the child that it killed. A process that is stuck
/// in the kernel outlasts this, and is reaped in the background.
const TIME_TO_DIE: Duration = Duration::from_secs(1);

/// Starts `command`, as [`Command::spawn`] does.
///
/// # Errors
///
/// Fails as `Command::spawn` does, with the same error.
///
/// # Examples
///
/// ```
/// use std::io::Write;
/// use std::process::{Command, Stdio};
///
/// withy::run(|| {
///     let mut sort = Command::new("sort");
///     let mut child = withy::os::process::spawn(sort.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
///     child.stdin.as_mut().unwrap().write_all(b"pear\napple\n")?;
///     assert_eq!(child.wait_with_output()?.stdout, b"apple\npear\n");
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    spend_budget_regardless();
    let mut child = command.spawn()?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let process = Process::new(child);
    Ok(Child { stdin: green(stdin)?, stdout: green(stdout)?, stderr: green(stderr)?, process })
}

fn green<T: From<OwnedFd> + AsFd>(
    pipe: Option<impl Into<OwnedFd>>,
) -> io::Result<Option<Green<T>>> {
    pipe.map(|pipe| Green::new(T::from(pipe.into()))).transpose()
}

/// Runs `command` to its end, and collects its stdout and stderr.
///
/// A `Command` does not tell how it was set up, so unlike [`Command::output`] this always sets both
/// to [`Stdio::piped`], and stdin is inherited unless the command says otherwise.
///
/// # Cancelling
///
/// A cancel or a timeout kills the child, as in [`Child::wait_with_output`].
///
/// # Examples
///
/// ```
/// use std::io::ErrorKind;
/// use std::process::Command;
/// use std::time::Duration;
/// use withy::os::process;
///
/// withy::run(|| {
///     assert_eq!(process::output(Command::new("echo").arg("hello")).unwrap().stdout, b"hello\n");
///
///     let slow = || process::output(Command::new("sleep").arg("60"));
///     let error = withy::with_timeout(Duration::from_millis(10), slow).unwrap_err();
///     assert_eq!(error.kind(), ErrorKind::TimedOut);
/// });
/// ```
pub fn output(command: &mut Command) -> io::Result<Output> {
    spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?.wait_with_output()
}

/// A child process, as [`std::process::Child`], with green pipes and a green wait.
///
/// Dropping it leaves the process running, as std does, but leaves no zombie: a small thread waits
/// for that process to end. To give a pipe to another command, use [`Green::into_inner`].
#[derive(Debug)]
pub struct Child {
    /// The child's standard input, if it was piped.
    pub stdin: Option<Green<PipeWriter>>,
    /// The child's standard output, if it was piped.
    pub stdout: Option<Green<PipeReader>>,
    /// The child's standard error, if it was piped.
    pub stderr: Option<Green<PipeReader>>,
    process: Process,
}

impl Child {
    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Sends SIGKILL, unless the child has already been waited for.
    pub fn kill(&mut self) -> io::Result<()> {
        self.process.kill()
    }

    /// The exit status, if the child has ended. It does not wait for that, but a loop of such calls
    /// lets other tasks run now and then.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        spend_budget_regardless();
        self.process.try_wait()
    }

    /// Closes the child's stdin, and waits for it to end.
    ///
    /// # Cancelling
    ///
    /// A cancel or a timeout leaves the child running, to be waited for again or killed.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        self.process.wait()
    }

    /// Closes the child's stdin, reads stdout and stderr to their ends, and waits for it to end.
    ///
    /// # Cancelling
    ///
    /// A cancel, a timeout or any other error kills the child, since the caller has no handle left
    /// to do so. Processes that the child started are not killed.
    pub fn wait_with_output(mut self) -> io::Result<Output> {
        self.stdin = None;
        let output = capture::read_both([self.stdout.take(), self.stderr.take()])
            .and_then(|[stdout, stderr]| Ok(Output { status: self.wait()?, stdout, stderr }));
        if output.is_err() && self.kill().is_ok() {
            let _ = shield(|| with_timeout(TIME_TO_DIE, || self.wait()));
        }
        output
    }
}
