//! An open file, and all its calls but those that open, read, write and seek.

use std::fs::{self, FileTimes, Metadata, Permissions, TryLockError};
use std::io::{self, IsTerminal};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;
use std::{fmt, thread};

use super::retry::retry;
use super::sys::{CachedFile, FileKind};
use crate::engine::{current_runtime, spend_budget};
use crate::engine::{file_call, finish_file_call, spawn_blocking_in};
use crate::shield;
use crate::sync::Mutex;

/// An open file: [`std::fs::File`], but its calls suspend only the task. See [the module](super) for
/// how they are cancelled.
///
/// Dropping a file that was opened for writing, or that has been deleted, waits for the pool. Such a close
/// may write to storage, or free the whole file.
pub struct File {
    /// `None` only while the file is dropped or converted.
    inner: Option<fs::File>,
    /// Found at the first use, unless opening has shown it.
    kind: OnceLock<FileKind>,
    /// Whether it was opened for reading from the kernel's caches, so that closing needs no storage for as
    /// long as the file has a name.
    pub(super) closes_at_once: bool,
    /// Shared with clones, as the position is.
    pub(super) locks: Arc<Locks>,
}

#[derive(Default)]
pub(super) struct Locks {
    /// Held by each call that uses the position, and by each read of a stream. The kernel has such a
    /// lock too, on which a worker would block while a pool thread held it.
    pub(super) position: Mutex<()>,
    /// Held by each write to a stream, so that one readiness lets one write through.
    pub(super) stream_writes: Mutex<()>,
}

impl File {
    pub(super) fn new(file: fs::File, kind: Option<FileKind>, only_reads: bool) -> Self {
        Self {
            inner: Some(file),
            kind: kind.map_or_else(OnceLock::new, OnceLock::from),
            closes_at_once: only_reads && matches!(kind, Some(FileKind::Cached(_))),
            locks: Arc::default(),
        }
    }

    /// Takes over one of std's files. It changes nothing about the descriptor.
    pub fn from_std(file: fs::File) -> Self {
        Self::new(file, None, false)
    }

    /// Gives the file up to std, whose calls block the thread.
    pub fn into_std(mut self) -> fs::File {
        self.inner.take().expect("the file is open")
    }

    pub(super) fn std(&self) -> &fs::File {
        self.inner.as_ref().expect("the file is open")
    }

    pub(super) fn kind(&self) -> io::Result<FileKind> {
        match self.kind.get() {
            Some(kind) => Ok(*kind),
            None => file_call(|| FileKind::of(self.std())).map(|it| *self.kind.get_or_init(|| it)),
        }
    }

    pub(super) fn cached(&self) -> io::Result<Option<CachedFile>> {
        Ok(if let FileKind::Cached(cached) = self.kind()? { Some(cached) } else { None })
    }

    /// Makes a call that a local file system answers from memory, and that others may ask a server.
    pub(super) fn query<T: Send>(
        &self,
        call: impl FnOnce(&fs::File) -> io::Result<T> + Send,
    ) -> io::Result<T> {
        if self.cached()?.is_none() {
            return file_call(|| call(self.std()));
        }
        spend_budget()?;
        call(self.std())
    }

    /// Waits until the data and the attributes are on storage.
    pub fn sync_all(&self) -> io::Result<()> {
        file_call(|| self.std().sync_all())
    }

    /// Waits until the data is on storage, with those attributes that are needed to read it.
    pub fn sync_data(&self) -> io::Result<()> {
        file_call(|| self.std().sync_data())
    }

    /// Waits for an exclusive lock on the file, as [`std::fs::File::lock`] does, or until the caller is
    /// cancelled. It tries again on a timer, so waiters are not served in order.
    pub fn lock(&self) -> io::Result<()> {
        self.wait_for_lock(Self::try_lock)
    }

    /// As [`lock`](Self::lock), for a shared lock.
    pub fn lock_shared(&self) -> io::Result<()> {
        self.wait_for_lock(Self::try_lock_shared)
    }

    fn wait_for_lock(&self, try_lock: fn(&Self) -> Result<(), TryLockError>) -> io::Result<()> {
        retry(|| match try_lock(self) {
            Ok(()) => Ok(Some(())),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        })
    }

    /// Takes an exclusive lock, unless the file is locked through another handle.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        self.query(|file| Ok(file.try_lock())).map_err(TryLockError::Error)?
    }

    /// Takes a shared lock, unless the file is locked exclusively through another handle.
    pub fn try_lock_shared(&self) -> Result<(), TryLockError> {
        self.query(|file| Ok(file.try_lock_shared())).map_err(TryLockError::Error)?
    }

    /// Gives up the lock, even if the caller is cancelled.
    pub fn unlock(&self) -> io::Result<()> {
        shield(|| self.query(fs::File::unlock))
    }

    /// Cuts the file, or extends it with zeros.
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        file_call(|| self.std().set_len(size))
    }

    /// The file's attributes.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.query(fs::File::metadata)
    }

    /// Makes another handle, which shares the position.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            inner: Some(self.std().try_clone()?),
            kind: self.kind.clone(),
            closes_at_once: self.closes_at_once,
            locks: Arc::clone(&self.locks),
        })
    }

    /// Changes the file's permissions.
    pub fn set_permissions(&self, perm: Permissions) -> io::Result<()> {
        file_call(|| self.std().set_permissions(perm))
    }

    /// Changes the file's timestamps.
    pub fn set_times(&self, times: FileTimes) -> io::Result<()> {
        file_call(|| self.std().set_times(times))
    }

    /// Changes the time of the last modification.
    pub fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        file_call(|| self.std().set_modified(time))
    }

    /// Whether it is a terminal. std's `IsTerminal` cannot be implemented outside std.
    pub fn is_terminal(&self) -> bool {
        self.std().is_terminal()
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let Some(file) = self.inner.take() else { return };
        let is_deleted =
            matches!(self.kind.get(), Some(FileKind::Cached(it)) if it.is_deleted(&file));
        // If the pool can get no thread, the file is closed here.
        if thread::panicking() {
            // A task that waits in mid-unwind shows its panic to its neighbours. Nobody can tell that a
            // deleted file is closed late.
            if let Some(runtime) = current_runtime().filter(|_| is_deleted) {
                let _ = spawn_blocking_in(&runtime, || drop(file));
            }
        } else if is_deleted || !self.closes_at_once {
            let _ = finish_file_call(|| {
                drop(file);
                Ok(())
            });
        }
    }
}

impl From<fs::File> for File {
    fn from(file: fs::File) -> Self {
        Self::from_std(file)
    }
}

impl From<File> for std::process::Stdio {
    fn from(file: File) -> Self {
        file.into_std().into()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.std().fmt(f)
    }
}
