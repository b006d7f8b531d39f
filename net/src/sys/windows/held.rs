//! Closing a socket that others may be using, where nothing can take over its handle.
//!
//! Each system call holds the socket's lock to read, and none of them blocks. `close` takes the lock to
//! write, so no call meets the next owner of the handle. What it does then depends on the state:
//!
//! - **Never lent.** Only withy knows the handle. It leaves the table of descriptors and is closed.
//!   Whoever borrows the socket later gets the placeholder.
//! - **Lent.** A `BorrowedSocket` may live for as long as the socket, so the handle must stay open.
//!   `Green::close` ends the calls and the connection, and the drop closes the handle.

use std::ops::Deref;
use std::os::windows::io::{AsRawSocket, AsSocket, BorrowedSocket, RawSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard};
use std::{fmt, io};

use socket2::{Domain, Socket, Type};
use withy_runtime::internal::{closed, retire};
use withy_runtime::io::Green;

/// A socket that was never connected and is closed in place: calls on it fail, and waits for it end.
static PLACEHOLDER: OnceLock<Green<Socket>> = OnceLock::new();

pub(crate) struct Held<T> {
    socket: RwLock<Option<T>>,
    handle: RawSocket,
    /// These two are set under the lock.
    is_lent: AtomicBool,
    /// A call on a socket that `close` has only shut down would take that for the peer's end.
    is_closed: AtomicBool,
}

impl<T> Held<T> {
    fn lock(&self) -> RwLockReadGuard<'_, Option<T>> {
        self.socket.read().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For `Green`, which asks only while the socket is open.
impl<T> AsSocket for Held<T> {
    fn as_socket(&self) -> BorrowedSocket<'_> {
        // SAFETY: `close` closes the handle only if `lend` has not given it out, and retires the `Green`.
        unsafe { BorrowedSocket::borrow_raw(self.handle) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Held<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.lock() {
            Some(socket) => socket.fmt(f),
            None => f.write_str("(closed socket)"),
        }
    }
}

pub(crate) fn hold<T: AsSocket>(socket: T) -> Held<T> {
    let handle = socket.as_socket().as_raw_socket();
    Held {
        socket: RwLock::new(Some(socket)),
        handle,
        is_lent: Default::default(),
        is_closed: Default::default(),
    }
}

pub(crate) fn into_held<T>(held: Held<T>) -> io::Result<T> {
    held.socket.into_inner().unwrap_or_else(PoisonError::into_inner).ok_or_else(closed)
}

struct Open<'a, T>(RwLockReadGuard<'a, Option<T>>);

impl<T> Deref for Open<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("`open` has looked")
    }
}

pub(crate) fn open<T>(held: &Held<T>) -> io::Result<impl Deref<Target = T>> {
    let socket = held.lock();
    if held.is_closed.load(Relaxed) { Err(closed()) } else { Ok(Open(socket)) }
}

pub(crate) fn lend<T: AsSocket>(green: &Green<Held<T>>) -> BorrowedSocket<'_> {
    let held = green.get_ref();
    let socket = held.lock();
    if socket.is_none() {
        return PLACEHOLDER.get().expect("`close` has made it").as_socket();
    }
    held.is_lent.store(true, Relaxed);
    green.as_socket()
}

pub(crate) fn close<T: AsSocket>(green: &Green<Held<T>>) -> io::Result<()> {
    let (held, placeholder) = (green.get_ref(), make_placeholder());
    let mut socket = held.socket.write().unwrap_or_else(PoisonError::into_inner);
    if socket.is_none() {
        return Ok(());
    }
    held.is_closed.store(true, Relaxed);
    if held.is_lent.load(Relaxed) || placeholder.is_err() {
        return green.close().and(placeholder);
    }
    retire(green);
    *socket = None;
    Ok(())
}

fn make_placeholder() -> io::Result<()> {
    if PLACEHOLDER.get().is_none() {
        let placeholder = Green::new(Socket::new(Domain::IPV4, Type::STREAM, None)?)?;
        placeholder.close()?;
        PLACEHOLDER.get_or_init(|| placeholder);
    }
    Ok(())
}
