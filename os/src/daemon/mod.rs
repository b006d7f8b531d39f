//! Starts, finds and stops a daemon by its pidfile.

mod fork;
mod pidfile;

mod running;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use withy_runtime::Cancelled;
use withy_runtime::internal::log;
use withy_runtime::internal::spend_budget_regardless;

use fork::{OnlyThread, Side};
use pidfile::{MOMENT, Pidfile};
pub use running::Running;

const NOWHERE: &str = "/dev/null";

/// A program that runs in the background, known by its pidfile.
///
/// The daemon holds a lock on that file for as long as it lives. So a file that a crash left behind
/// blocks no start, and the process that has its number by now is never signalled. Under a service
/// manager such as systemd, stay in the foreground instead.
///
/// # Examples
///
/// ```no_run
/// use withy::net::{Server, TcpListener, TcpStream};
/// use withy::os::{self, Daemon};
///
/// fn main() -> std::io::Result<()> {
///     let mut running = Daemon::new("echo.pid").log_file("echo.log").start()?;
///     let listener = match TcpListener::bind("127.0.0.1:7000") {
///         Ok(listener) => listener,
///         Err(error) => running.fail(format_args!("cannot listen on port 7000: {error}")),
///     };
///     let termination = os::termination()?;
///     running.ready();
///
///     let echo = |stream: TcpStream, _: &_| std::io::copy(&mut &stream, &mut &stream).map(drop);
///     withy::run(|| termination.run(|| Server::new(listener).serve(echo)))
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Daemon {
    pidfile: PathBuf,
    log_file: Option<PathBuf>,
}

impl Daemon {
    /// A daemon with this pidfile, whose output is discarded. Relative paths start at the caller's
    /// working directory.
    pub fn new(pidfile: impl Into<PathBuf>) -> Self {
        Self { pidfile: pidfile.into(), log_file: None }
    }

    /// Appends the daemon's stdout and stderr to this file, from [`Running::ready`] on.
    pub fn log_file(self, path: impl Into<PathBuf>) -> Self {
        Self { log_file: Some(path.into()), ..self }
    }

    /// Forks the daemon, and returns in it. The calling process waits for [`Running::ready`] or
    /// [`Running::fail`], and exits.
    ///
    /// The daemon has no terminal, an empty stdin, and `/` as its working directory. Its umask
    /// keeps group and others from writing. Programs that it runs do not inherit the lock.
    ///
    /// # Errors
    ///
    /// An error is returned in the calling process, and means that there is no new daemon:
    ///
    /// - the call is inside a runtime, or the process has a second thread, which a fork would lose;
    /// - the daemon runs already (`AlreadyExists`);
    /// - either file cannot be opened, or the pidfile's path names a link or a file that is clearly
    ///   something else.
    pub fn start(&self) -> io::Result<Running> {
        let only_thread = OnlyThread::check()?;
        let nowhere = File::open(NOWHERE)?;
        let log_path = self.log_file.as_deref().unwrap_or(Path::new(NOWHERE));
        let log = File::options().append(true).create(true).mode(0o640).open(log_path);
        let log = log.map_err(|error| about("log file", log_path, error))?;
        let (to_daemon, to_starter) = UnixStream::pair()?;
        let pidfile = self.with_pidfile(|path| Pidfile::claim(&path::absolute(path)?))?;

        match only_thread.fork_daemon().inspect_err(|_| pidfile.remove())? {
            Side::Starter => {
                drop((pidfile, to_starter));
                running::exit_on_report(to_daemon)
            }
            Side::Daemon(detached) => {
                let settled = detached
                    .and_then(|()| Ok(rustix::stdio::dup2_stdin(&nowhere)?))
                    .and_then(|()| self.with_pidfile(|_| pidfile.write_own_id()));
                let running = Running::new(pidfile, to_starter, log);
                match settled {
                    Ok(()) => Ok(running),
                    Err(error) => running.fail(format_args!("cannot start a daemon: {error}")),
                }
            }
        }
    }

    /// The daemon's process id, if it runs.
    ///
    /// # Errors
    ///
    /// Fails if the pidfile exists but cannot be read, or is clearly something else.
    pub fn status(&self) -> io::Result<Option<u32>> {
        spend_budget_regardless();
        let found = self.with_pidfile(Pidfile::find)?;
        Ok(found.map(|(_, pid)| pid.as_raw_pid().unsigned_abs()))
    }

    /// Sends the daemon SIGTERM, and waits for its end. If that takes longer than `patience`, sends
    /// SIGKILL. Returns whether a daemon ran.
    ///
    /// # Cancelling
    ///
    /// A cancel or a timeout ends the wait, and the daemon gets no further signal.
    ///
    /// # Errors
    ///
    /// As [`status`](Self::status). Also fails if the daemon may not be signalled, and with
    /// `TimedOut` if the pidfile is still locked 5 seconds after SIGKILL.
    pub fn stop(&self, patience: Duration) -> io::Result<bool> {
        spend_budget_regardless();
        self.with_pidfile(|path| {
            let Some((pidfile, pid)) = Pidfile::find(path)? else { return Ok(false) };
            let id = pid.as_raw_pid();
            signal(pid, Signal::TERM)?;
            if pidfile.wait_for_end(pid, patience)? {
                return Ok(true);
            }
            log::warn!("killing process {id}, which still runs {patience:?} after SIGTERM");
            signal(pid, Signal::KILL)?;
            if pidfile.wait_for_end(pid, MOMENT)? {
                return Ok(true);
            }
            let message = format!("it is still locked after process {id} was killed");
            Err(io::Error::new(ErrorKind::TimedOut, message))
        })
    }

    fn with_pidfile<T>(&self, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        work(&self.pidfile).map_err(|error| about("pidfile", &self.pidfile, error))
    }
}

/// Sends a signal to a daemon that may have ended just now.
fn signal(pid: Pid, signal: Signal) -> io::Result<()> {
    match kill_process(pid, signal) {
        Ok(()) | Err(Errno::SRCH) => Ok(()),
        Err(error) => {
            let message = format!("cannot signal process {}: {error}", pid.as_raw_pid());
            Err(io::Error::new(error.kind(), message))
        }
    }
}

/// Names the file in an error. A cancel stays as it is, so that it can still be recognised.
fn about(role: &str, path: &Path, error: io::Error) -> io::Error {
    match Cancelled::from_io(&error) {
        Some(_) => error,
        None => io::Error::new(error.kind(), format!("{role} {}: {error}", path.display())),
    }
}
