//! Both ends of the report that a daemon gives the process that started it.
//!
//! The report is `READY`, or `FAILED` and the cause. A daemon that dies sends neither.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::{self, ManuallyDrop};
use std::os::unix::net::UnixStream;
use std::process;
use std::time::Duration;

use withy_runtime::internal::log;

use super::pidfile::Pidfile;

const READY: u8 = b'+';
const FAILED: u8 = b'-';

/// How long the starter lets a daemon that failed finish what it has to say.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// The daemon's side of [`Daemon::start`](super::Daemon::start). Keep it until the daemon ends:
/// dropping it removes the pidfile.
///
/// The starting process waits for [`ready`](Self::ready) or [`fail`](Self::fail). If the daemon ends
/// or drops this first, it has failed.
#[derive(Debug)]
#[must_use = "dropping it removes the pidfile, and tells the starting process of a failure"]
pub struct Running {
    /// Never closed, so that the lock lasts as long as the process and `stop` waits for its end.
    pidfile: ManuallyDrop<Pidfile>,
    /// Until `ready`: the way to the starter, and where the output will go.
    starting: Option<(UnixStream, File)>,
}

impl Running {
    pub(super) fn new(pidfile: Pidfile, starter: UnixStream, log: File) -> Self {
        Self { pidfile: ManuallyDrop::new(pidfile), starting: Some((starter, log)) }
    }

    /// Lets the starting process exit with 0. Later calls do nothing.
    ///
    /// Until now the daemon has shared that process's stdout and stderr, so what it printed has
    /// reached whoever started it. From now on both go to the log file.
    pub fn ready(&mut self) {
        let Some((mut starter, log)) = self.starting.take() else { return };
        let _ = io::stdout().flush();
        if let Err(error) = rustix::stdio::dup2_stdout(&log).and(rustix::stdio::dup2_stderr(&log)) {
            log::warn!("cannot send the daemon's output to its log: {error}");
        }
        // The daemon goes on even if its starter was interrupted.
        let _ = starter.write_all(&[READY]);
    }

    /// Removes the pidfile and ends the daemon. The starting process prints `cause` to stderr, and
    /// exits with 1. After [`ready`](Self::ready), the cause goes to the log file instead.
    pub fn fail(mut self, cause: impl Display) -> ! {
        if !self.end(&cause.to_string()) {
            let _ = writeln!(io::stderr(), "{cause}");
        }
        process::exit(1)
    }

    /// Returns whether a starter was still there to be told.
    fn end(&mut self, cause: &str) -> bool {
        self.pidfile.remove();
        let Some((mut starter, _)) = self.starting.take() else { return false };
        let told = starter.write_all(&[&[FAILED], cause.as_bytes()].concat()).is_ok();
        // It closes with the process, so an error that `main` returns is printed before the
        // starter exits.
        mem::forget(starter);
        told
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end("");
    }
}

/// Ends the starting process as the daemon's report says.
pub(super) fn exit_on_report(mut daemon: UnixStream) -> ! {
    let mut verdict = [FAILED];
    if daemon.read_exact(&mut verdict).is_ok() && verdict == [READY] {
        process::exit(0);
    }
    let mut cause = Vec::new();
    let _ = daemon.set_read_timeout(Some(LAST_WORDS));
    let _ = daemon.read_to_end(&mut cause);
    let cause =
        if cause.is_empty() { &b"the daemon ended before it was ready"[..] } else { &cause };
    let _ = writeln!(io::stderr(), "{}", String::from_utf8_lossy(cause));
    process::exit(1)
}
