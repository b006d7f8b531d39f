//! A descriptor whose calls wait as a task, and the one retry loop behind every socket call.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::settings::Settings;
use crate::cancel;
use crate::scheduler::{self, Caller, Direction, Source, earlier};

/// Makes a descriptor green: a call that would block lets other tasks run instead.
///
/// It is for pipes, terminals and whatever else can be polled; withy's sockets are built on it. Any
/// number of tasks and plain threads may use one at once. It and `&Green<T>` are `Read` and `Write`
/// where `&T` is.
///
/// A call that has to wait fails if its caller is cancelled, and with `WouldBlock` after a timeout
/// that is set here, as std's sockets do.
///
/// ```
/// use std::io::{Read, Write};
/// use withy::io::Green;
///
/// withy::run(|| {
///     let (reader, mut writer) = std::io::pipe()?;
///     withy::spawn(move || writer.write_all(b"hi"));
///     let mut text = String::new();
///     Green::new(reader)?.read_to_string(&mut text)?;
///     assert_eq!(text, "hi");
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub struct Green<T: AsFd> {
    /// Before `inner`, so that it leaves the pollers before the descriptor closes.
    source: Source,
    inner: T,
    /// Made at first need: most sockets have none.
    settings: OnceLock<Arc<Settings>>,
    /// The last `read_with` was short, so the next would most likely find nothing.
    drained: AtomicBool,
}

impl<T: AsFd> Green<T> {
    /// Wraps `inner`, and makes its descriptor non-blocking.
    ///
    /// Every duplicate shares that mode, in other processes too, and it outlasts a drop. For a
    /// descriptor that others use, such as a terminal, end with [`into_inner`](Self::into_inner), or
    /// use [`wait`](super::wait) instead.
    pub fn new(inner: T) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&inner, true)?;
        Ok(Self::adopt(inner))
    }

    /// Wraps `inner`, and leaves its mode as it is.
    ///
    /// The operations must then not block: the descriptor is non-blocking already, or each passes
    /// `MSG_DONTWAIT`.
    pub fn adopt(inner: T) -> Self {
        let (source, drained) = (Source::new(inner.as_fd()), AtomicBool::new(false));
        Self { source, inner, settings: OnceLock::new(), drained }
    }

    /// Says that this is a plain TCP socket with no duplicate, and that each `op` given to
    /// [`read_with`](Self::read_with) is one `recv` of its full `len`, which neither peeks nor yields.
    ///
    /// A short read then shows that nothing is left, which makes waiting cheaper on Linux. If that is
    /// not so, a later call may wait although there is input.
    ///
    /// A clone, or lending the descriptor with `as_fd` or `as_raw_fd`, ends the trust: whoever takes
    /// urgent data through it, or turns on kernel TLS, makes reads stop early. The same by way of
    /// [`get_ref`](Self::get_ref) or an `op` goes unnoticed, and is for the caller to avoid.
    #[must_use]
    pub fn trust_short_reads(self) -> Self {
        self.source.set_trusted(true);
        self
    }

    /// Wraps what `clone` makes, as [`adopt`](Self::adopt) does. The two share their timeouts and their
    /// non-blocking flag, as std's `try_clone` has it.
    pub fn try_clone_with(&self, clone: impl FnOnce(&T) -> io::Result<T>) -> io::Result<Self> {
        self.check_open()?;
        let settings = OnceLock::from(self.settings().clone());
        self.source.set_trusted(false);
        Ok(Self { settings, ..Self::adopt(clone(&self.inner)?) })
    }

    /// Calls `op` until it gives anything but `WouldBlock`, waiting in between until there is something
    /// to receive. The read timeout covers all of that.
    #[inline]
    pub fn recv_with<R>(&self, op: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.retry(Direction::Recv, false, op)
    }

    /// The same as [`recv_with`](Self::recv_with), for room to send and the write timeout.
    #[inline(always)]
    pub fn send_with<R>(&self, op: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.retry(Direction::Send, false, op)
    }

    /// [`recv_with`](Self::recv_with), for an `op` that reads up to `len` bytes from a stream.
    ///
    /// After a short read the next one waits first, which saves the call that would find nothing.
    #[inline(always)]
    pub fn read_with(
        &self,
        len: usize,
        mut op: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let wait_first = len > 0 && self.drained.load(Relaxed);
        let result = self.retry(
            Direction::Recv,
            wait_first,
            #[inline(always)]
            |inner| {
                op(inner).inspect_err(|error| {
                    if error.kind() == ErrorKind::WouldBlock {
                        self.source.note_empty();
                    }
                })
            },
        );
        let short = matches!(result, Ok(read) if 0 < read && read < len);
        if short {
            self.source.note_empty();
        }
        self.drained.store(short, Relaxed);
        result
    }

    #[inline(always)]
    fn retry<R>(
        &self,
        direction: Direction,
        wait_first: bool,
        mut op: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        cancel::spend_budget()?;
        // The timeout starts at the first wait, so a call that need not wait reads no clock.
        let mut timeout = None;
        if wait_first && !self.is_closed() {
            self.wait(direction, &mut timeout, true)?;
        }
        loop {
            self.check_open()?;
            match op(&self.inner) {
                Ok(value) => return Ok(value),
                Err(error) => self.recover(error, direction, &mut timeout)?,
            }
        }
    }

    /// Makes ready for another try after `error`, or fails.
    #[cold]
    #[inline(never)]
    fn recover(
        &self,
        error: io::Error,
        direction: Direction,
        timeout: &mut Option<Instant>,
    ) -> io::Result<()> {
        match error.kind() {
            ErrorKind::WouldBlock => self.wait(direction, timeout, false),
            ErrorKind::Interrupted => Ok(()),
            // After a `close` on another thread, the error is about the placeholder.
            _ => self.check_open().and(Err(error)),
        }
    }

    /// One wait of `retry`. An `untried` call does not fail here: it gets its try.
    #[inline(always)]
    fn wait(
        &self,
        direction: Direction,
        timeout: &mut Option<Instant>,
        untried: bool,
    ) -> io::Result<()> {
        Caller::with(
            #[inline(always)]
            |caller| self.wait_as(caller, direction, timeout, untried),
        )
    }

    #[inline(always)]
    fn wait_as(
        &self,
        caller: Caller<'_>,
        direction: Direction,
        timeout: &mut Option<Instant>,
        untried: bool,
    ) -> io::Result<()> {
        if let Some(settings) = self.settings.get() {
            let expired = timeout.is_some_and(|deadline| deadline <= caller.now());
            if expired || settings.nonblocking.load(Relaxed) {
                return if untried { Ok(()) } else { Err(rustix::io::Errno::AGAIN.into()) };
            }
            *timeout = timeout.or_else(|| {
                settings.timeout(direction).and_then(|time| caller.now().checked_add(time))
            });
        }
        caller.leave_footprint(self);
        match cancel::admit(caller) {
            Ok(limit) => {
                self.source.wait(caller, self.inner.as_fd(), direction, earlier(limit, *timeout))
            }
            Err(_) if untried => Ok(()),
            Err(cancelled) => Err(cancel::refuse(caller, cancelled).into()),
        }
    }

    /// What it wraps. Calls on that do not wait.
    #[inline]
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    /// Unwraps it, in blocking mode unless [`set_nonblocking`](Self::set_nonblocking) said otherwise.
    ///
    /// Every duplicate shares that mode, so a `Green` that [`new`](Self::new) made around one would
    /// then block its worker. It fails after a [`close`](Self::close).
    pub fn into_inner(self) -> io::Result<T> {
        let nonblocking = self.nonblocking()?;
        let inner = self.into_inner_as_is()?;
        rustix::io::ioctl_fionbio(&inner, nonblocking)?;
        Ok(inner)
    }

    /// Unwraps it, and leaves its mode as it is. It fails after a [`close`](Self::close).
    pub fn into_inner_as_is(self) -> io::Result<T> {
        self.check_open()?;
        drop(self.source);
        Ok(self.inner)
    }

    /// Lets go of the connection, port or pipe, without waiting for a drop.
    ///
    /// Calls that are waiting, in any task or thread, fail with `NotConnected`, and so do later ones.
    /// A [`wait`](super::wait) for the descriptor ends as if it were ready.
    /// The descriptor's number stays reserved until the drop, and refers to a placeholder: so if `T`
    /// only borrows the descriptor, it is closed for its owner too. Duplicates stay open.
    ///
    /// If the process has no descriptor to spare for the placeholder, this fails. The calls then fail
    /// all the same, and the drop or another `close` lets go.
    pub fn close(&self) -> io::Result<()> {
        self.source.close();
        // A directory: every read, write and socket call on it fails.
        let placeholder = File::open("/")?;
        #[allow(unsafe_code)]
        // SAFETY: the number is open, stays so, and is never closed through this.
        let mut number = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.as_raw_fd()) });
        scheduler::evict(self.as_raw_fd(), || {
            #[cfg(not(target_vendor = "apple"))]
            rustix::io::dup3(&placeholder, &mut number, rustix::io::DupFlags::CLOEXEC)?;
            #[cfg(target_vendor = "apple")]
            rustix::io::dup2(&placeholder, &mut number)
                .and_then(|()| rustix::io::fcntl_setfd(&*number, rustix::io::FdFlags::CLOEXEC))?;
            Ok(())
        })
    }

    /// Whether [`close`](Self::close) has been called.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.source.is_closed()
    }

    #[inline]
    fn check_open(&self) -> io::Result<()> {
        if self.is_closed() { Err(closed()) } else { Ok(()) }
    }

    /// Limits how long one receiving call waits. It fails with `InvalidInput` for zero.
    pub fn set_read_timeout(&self, time: Option<Duration>) -> io::Result<()> {
        self.check_open()?;
        self.settings().set_timeout(Direction::Recv, time)
    }

    /// Limits how long one sending call waits. It fails with `InvalidInput` for zero.
    pub fn set_write_timeout(&self, time: Option<Duration>) -> io::Result<()> {
        self.check_open()?;
        self.settings().set_timeout(Direction::Send, time)
    }

    /// Makes calls fail with `WouldBlock` where they would wait.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.check_open()?;
        self.settings().nonblocking.store(nonblocking, Relaxed);
        Ok(())
    }

    /// The read timeout.
    pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
        self.setting(|settings| settings.timeout(Direction::Recv))
    }

    /// The write timeout.
    pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
        self.setting(|settings| settings.timeout(Direction::Send))
    }

    /// Whether calls fail where they would wait.
    pub fn nonblocking(&self) -> io::Result<bool> {
        self.setting(|settings| settings.nonblocking.load(Relaxed))
    }

    fn settings(&self) -> &Arc<Settings> {
        self.settings.get_or_init(Arc::default)
    }

    fn setting<V: Default>(&self, get: impl FnOnce(&Settings) -> V) -> io::Result<V> {
        self.check_open()?;
        Ok(self.settings.get().map(|settings| get(settings)).unwrap_or_default())
    }
}

#[cold]
fn closed() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "the socket or descriptor is closed")
}

impl<T: AsFd> AsFd for Green<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.set_trusted(false);
        self.inner.as_fd()
    }
}

impl<T: AsFd> AsRawFd for Green<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl<T: AsFd + fmt::Debug> fmt::Debug for Green<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Green").field(&self.inner).finish()
    }
}
