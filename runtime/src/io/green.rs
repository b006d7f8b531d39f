//! A descriptor whose calls wait as a task, and the retry loop behind its blocking calls.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use super::patience::Patience;
use super::settings::Settings;
use super::short_reads::ShortReads;
use crate::engine::descriptor::{self, AsFd, BorrowedFd, Direction, Registration, Sock};
use crate::engine::spend_budget;

/// Makes a descriptor green: a call that would block lets other tasks run instead.
///
/// It is for pipes, terminals and whatever else can be polled; withy's sockets are built on it. Any
/// number of tasks and plain threads may use one at once. It and `&Green<T>` are `Read` and `Write`
/// where `&T` is. On Windows it is only for sockets, and `T` is `AsSocket`.
///
/// A call that has to wait fails if its caller is cancelled, and after a timeout that is set here it
/// fails as std's sockets do: with `WouldBlock`, or on Windows with `TimedOut`.
///
/// ```
/// # #[cfg(unix)] {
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
/// # }
/// # std::io::Result::Ok(())
/// ```
pub struct Green<T: AsFd> {
    /// Before `inner`, so that it leaves the pollers before the descriptor closes.
    pub(super) registration: Registration,
    inner: T,
    /// Made at first need: most sockets have none.
    settings: OnceLock<Arc<Settings>>,
    pub(super) short_reads: ShortReads,
    closed: AtomicBool,
}

impl<T: AsFd> Green<T> {
    /// Wraps `inner`, and makes its descriptor non-blocking.
    ///
    /// Every duplicate shares that mode, in other processes too, and it outlasts a drop. For a
    /// descriptor that others use, such as a terminal, end with [`into_inner`](Self::into_inner), or
    /// use [`wait`](super::wait) instead.
    pub fn new(inner: T) -> io::Result<Self> {
        descriptor::set_nonblocking(descriptor::borrow(&inner), true)?;
        Ok(Self::adopt(inner))
    }

    /// Wraps `inner`, and leaves its mode as it is.
    ///
    /// The operations must then not block: the descriptor is non-blocking already, or each passes
    /// `MSG_DONTWAIT`.
    pub fn adopt(inner: T) -> Self {
        Self {
            registration: Registration::for_owner(Sock::of(descriptor::borrow(&inner))),
            inner,
            settings: OnceLock::new(),
            short_reads: ShortReads::default(),
            closed: AtomicBool::new(false),
        }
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
        self.short_reads.trust();
        self
    }

    /// Wraps what `clone` makes, as [`adopt`](Self::adopt) does. The two share their timeouts and their
    /// non-blocking flag, as std's `try_clone` has it.
    pub fn try_clone_with(&self, clone: impl FnOnce(&T) -> io::Result<T>) -> io::Result<Self> {
        self.check_open()?;
        let settings = OnceLock::from(self.settings().clone());
        self.short_reads.note_lent();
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
        descriptor::note_used(self.registration.sock);
        self.retry(Direction::Send, false, op)
    }

    /// [`recv_with`](Self::recv_with), for an `op` that reads up to `len` bytes from a stream.
    ///
    /// After a short read the next one waits first, which saves the call that would find nothing. That
    /// ends once the descriptor is cloned or lent, and is not done for a socket with `SO_RCVLOWAT`.
    #[inline(always)]
    pub fn read_with(
        &self,
        len: usize,
        mut op: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let wait_first = self.short_reads.begin_read(self.registration.sock, len);
        self.retry(
            Direction::Recv,
            wait_first,
            #[inline(always)]
            |inner| self.short_reads.note_read(self.registration.sock, len, op(inner)),
        )
    }

    #[inline(always)]
    fn retry<R>(
        &self,
        direction: Direction,
        wait_first: bool,
        mut op: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        spend_budget()?;
        let mut patience = Patience::new(&self.registration, &self.settings, direction);
        if wait_first && !self.is_closed() {
            patience.wait_before_trying(self.short_reads.is_trusted())?;
        }
        loop {
            if let Poll::Ready(result) = self.attempt(&mut op) {
                return result;
            }
            match Sock::of(descriptor::borrow(&self.inner)) {
                sock if sock == self.registration.sock => {
                    patience.wait(self.short_reads.is_trusted())?
                }
                other => patience.wait_for_other(other)?,
            }
        }
    }

    /// Calls `op`, and again if a signal interrupts it. It is `Pending` if `op` would block.
    #[inline(always)]
    pub(super) fn attempt<R>(
        &self,
        op: &mut impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        loop {
            self.check_open()?;
            match op(&self.inner) {
                // After a `close`, here or on another `Green`, the error is about the placeholder.
                Err(_) if self.registration.is_closed() => return Poll::Ready(Err(closed())),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return Poll::Ready(result),
            }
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
        descriptor::set_nonblocking(descriptor::borrow(&inner), nonblocking)?;
        Ok(inner)
    }

    /// Unwraps it, and leaves its mode as it is. It fails after a [`close`](Self::close).
    pub fn into_inner_as_is(self) -> io::Result<T> {
        self.check_open()?;
        drop(self.registration);
        Ok(self.inner)
    }

    /// Lets go of the connection, port or pipe, without waiting for a drop.
    ///
    /// Calls that are waiting, in any task or thread, fail with `NotConnected`, and so do later ones.
    /// So do those of any other `Green` around the descriptor. A [`wait`](super::wait) or a
    /// [`Selector`](super::Selector) finds it ready.
    /// The descriptor's number stays reserved until the drop, and refers to a placeholder: so if `T`
    /// only borrows the descriptor, it is closed for its owner too. Duplicates stay open.
    ///
    /// If the process has no descriptor to spare for the placeholder, this fails. The calls then fail
    /// all the same, and the drop or another `close` lets go.
    ///
    /// Windows cannot put a placeholder under a handle. There this shuts the connection down, unless
    /// the socket has a duplicate, and its port stays bound until the drop.
    pub fn close(&self) -> io::Result<()> {
        self.closed.store(true, Relaxed);
        self.registration.revoke(descriptor::borrow(&self.inner))
    }

    /// Whether [`close`](Self::close) has been called.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    #[inline]
    pub(super) fn check_open(&self) -> io::Result<()> {
        // After a `close` on another `Green`, a call that would still succeed must not be made.
        let is_closed =
            self.is_closed() || (!descriptor::CLOSE_REPLACES && self.registration.is_closed());
        if is_closed { Err(closed()) } else { Ok(()) }
    }

    fn lend(&self) -> BorrowedFd<'_> {
        self.short_reads.note_lent();
        descriptor::borrow(&self.inner)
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

/// [`Green::close`] for Windows, after which the caller closes the socket itself. Nobody else may have
/// borrowed it, and no `op` may be running or use it later. Call this once.
pub fn retire<T: AsFd>(green: &Green<T>) {
    green.closed.store(true, Relaxed);
    green.registration.surrender();
}

/// The error of a call after a close.
#[cold]
pub fn closed() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "the socket or descriptor is closed")
}

descriptor::impl_as_descriptor!(<T> Green<T>, lend);

impl<T: AsFd + fmt::Debug> fmt::Debug for Green<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Green").field(&self.inner).finish()
    }
}
