//! The pidfile. Its `flock`, not its number, says whether the daemon runs, since ids are reused.
//!
//! | Lock | Held by | The file holds |
//! |---|---|---|
//! | none or shared | nobody, or briefly one who looks or is about to claim | nothing, or a stale id |
//! | exclusive | the daemon, until its process ends | nothing yet, or the daemon's id |
//!
//! A stale id is wiped under the shared lock, so it is never seen beside the exclusive one.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use withy_runtime::internal::log;

/// A longer file is something else, named by mistake, and is not overwritten.
const MAX_LEN: usize = 32;

/// How long another process may take over a step that should take a moment.
pub(super) const MOMENT: Duration = Duration::from_secs(5);

const PAUSE: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(super) struct Pidfile {
    file: File,
    path: PathBuf,
}

impl Pidfile {
    /// Takes the exclusive lock, on an empty file. A fork inherits it, and an exec lets go.
    pub(super) fn claim(path: &Path) -> io::Result<Self> {
        let attempt = || {
            let pidfile = Self::open(path, File::options().write(true).create(true).mode(0o644))?;
            if let Some(pid) = pidfile.holder()? {
                let message =
                    format!("a daemon is already running, as process {}", pid.as_raw_pid());
                return Err(io::Error::new(ErrorKind::AlreadyExists, message));
            }
            pidfile.file.set_len(0)?;
            // A daemon that was just ending may have removed the file since it was opened.
            let claimed = got_lock(pidfile.file.try_lock())? && pidfile.is_at_its_path();
            Ok(claimed.then_some(pidfile))
        };
        let busy = || io::Error::new(ErrorKind::ResourceBusy, "another program keeps it locked");
        poll(MOMENT, attempt)?.ok_or_else(busy)
    }

    /// The pidfile and the daemon that holds it, if one does.
    pub(super) fn find(path: &Path) -> io::Result<Option<(Self, Pid)>> {
        match Self::open(path, &mut File::options()) {
            Ok(pidfile) => Ok(pidfile.holder()?.map(|pid| (pidfile, pid))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn write_own_id(&self) -> io::Result<()> {
        self.file.write_all_at(format!("{}\n", std::process::id()).as_bytes(), 0)
    }

    /// Waits for the end of the daemon with this id. Returns false if it outlasts `patience`.
    pub(super) fn wait_for_end(&self, pid: Pid, patience: Duration) -> io::Result<bool> {
        let ended = poll(patience, || Ok((self.holder()? != Some(pid)).then_some(())))?;
        Ok(ended.is_some())
    }

    /// Removes the file, unless another has taken its place. The lock stays.
    pub(super) fn remove(&self) {
        if self.is_at_its_path()
            && let Err(error) = fs::remove_file(&self.path)
        {
            log::warn!("cannot remove the pidfile {}: {error}", self.path.display());
        }
    }

    fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Self> {
        let refuse = |fault| Err(io::Error::new(ErrorKind::InvalidData, fault));
        // In a shared directory, a link could point at any file, and a FIFO would hang the call.
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let file = match options.open(path) {
            Err(_) if path.is_symlink() => return refuse("it is a symbolic link"),
            opened => opened?,
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() > MAX_LEN as u64 {
            return refuse("that file is not a pidfile");
        }
        Ok(Self { file, path: path.to_owned() })
    }

    /// The daemon that holds the lock. If there is none, the caller now has the shared lock.
    fn holder(&self) -> io::Result<Option<Pid>> {
        let look = || {
            let is_free = got_lock(self.file.try_lock_shared())?;
            // A daemon that is starting has the lock a moment before it has written its id.
            Ok(if is_free { Some(None) } else { self.read_id()?.map(Some) })
        };
        let no_id = || io::Error::new(ErrorKind::InvalidData, "it is locked, but names no process");
        poll(MOMENT, look)?.ok_or_else(no_id)
    }

    fn read_id(&self) -> io::Result<Option<Pid>> {
        let mut bytes = [0; MAX_LEN];
        let len = self.file.read_at(&mut bytes, 0)?;
        let id = String::from_utf8_lossy(&bytes[..len]).trim().parse().ok();
        // To `kill`, zero and below mean whole groups of processes.
        Ok(id.filter(|&id| id > 0).and_then(Pid::from_raw))
    }

    fn is_at_its_path(&self) -> bool {
        match (self.file.metadata(), fs::symlink_metadata(&self.path)) {
            (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
            _ => false,
        }
    }
}

fn got_lock(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Repeats `attempt` until it gives a value, or `patience` is over. No descriptor reports a lock.
fn poll<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    let start = Instant::now();
    loop {
        match attempt()? {
            None if start.elapsed() < patience => withy_runtime::sleep(PAUSE)?,
            outcome => return Ok(outcome),
        }
    }
}
