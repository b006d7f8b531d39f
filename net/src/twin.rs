//! The methods and trait impls that several socket types share, each written once.
//!
//! Every socket type is a tuple struct around a [`Socket`](crate::socket::Socket).

/// What all six have. `$std` is the twin.
macro_rules! socket {
    ($name:ident, $std:ty) => {
        impl $name {
            /// Takes over a std socket, with its timeouts and its non-blocking flag. Windows does not tell
            /// of that flag, so there it starts as blocking.
            pub fn from_std(socket: $std) -> std::io::Result<Self> {
                let socket = $crate::socket::Socket::adopt(socket);
                socket.take_over()?;
                Ok(Self(socket))
            }

            /// Gives the socket to std, with its timeouts and its non-blocking flag. Fails after
            /// [`close`](Self::close).
            ///
            /// A listener's remaining clones still wait as tasks, and on Linux so do any socket's.
            /// Elsewhere those share the blocking mode, and then hold up their worker.
            pub fn into_std(self) -> std::io::Result<$std> {
                self.0.hand_back()?;
                self.0.into_inner()
            }

            /// Closes the socket while others may still be using it.
            ///
            /// Calls that are waiting, in any task or thread, and all later ones fail with
            /// [`NotConnected`](std::io::ErrorKind::NotConnected). The connection or address is let
            /// go, unless a [clone](Self::try_clone) still holds it. The descriptor's number stays
            /// reserved until the drop. An [`io::wait`](withy_runtime::io::wait) on that number ends as
            /// if it were ready.
            ///
            /// Windows cannot keep a handle's number without its socket. So there a socket that has been
            /// lent, with `as_socket` or `as_raw_socket`, is shut down, and keeps its port until the drop.
            pub fn close(&self) -> std::io::Result<()> {
                $crate::sys::close(&self.0.green)
            }

            /// Makes a second descriptor for this socket. The two share their options, timeouts and
            /// non-blocking flag.
            pub fn try_clone(&self) -> std::io::Result<Self> {
                self.0.try_clone().map(Self)
            }

            /// Has calls fail with [`WouldBlock`](std::io::ErrorKind::WouldBlock) instead of waiting.
            pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
                self.0.set_nonblocking(nonblocking)
            }

            /// Returns the pending error (`SO_ERROR`), and clears it.
            pub fn take_error(&self) -> std::io::Result<Option<std::io::Error>> {
                Ok(self.0.std()?.take_error()?.or_else(|| self.0.take_reset()))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.green.get_ref().fmt(f)
            }
        }

        impl From<$crate::sys::OwnedFd> for $name {
            fn from(fd: $crate::sys::OwnedFd) -> Self {
                let socket = $crate::socket::Socket::adopt(fd.into());
                // This fails only for what is no socket, which as in std the first call reports.
                let _ = socket.take_over();
                Self(socket)
            }
        }

        /// # Panics
        ///
        /// After `close`, when there is no socket left to give.
        impl From<$name> for $crate::sys::OwnedFd {
            fn from(socket: $name) -> Self {
                // This fails only for what is no socket, which has no settings to hand back.
                let _ = socket.0.hand_back();
                socket.0.into_inner().expect("cannot take a socket's descriptor").into()
            }
        }

        $crate::sys::descriptor_traits!($name);
    };
}

/// Methods that never wait, and so are the twin's own. Each returns an `io::Result` of its type.
macro_rules! forward {
    ($($(#[$attribute:meta])* fn $name:ident($($arg:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$attribute])*
        pub fn $name(&self, $($arg: $type),*) -> std::io::Result<$output> {
            self.0.std()?.$name($($arg),*)
        }
    )*};
}

/// The timeouts of sockets that carry data.
macro_rules! timeouts {
    () => {
        /// Has a call that waits this long to receive fail with
        /// [`WouldBlock`](std::io::ErrorKind::WouldBlock), or on Windows with `TimedOut`. Zero is refused
        /// with `InvalidInput`.
        pub fn set_read_timeout(&self, time: Option<std::time::Duration>) -> std::io::Result<()> {
            self.0.green.set_read_timeout(time)
        }

        /// Has a call that waits this long to send fail with
        /// [`WouldBlock`](std::io::ErrorKind::WouldBlock), or on Windows with `TimedOut`, or return its
        /// count if it has sent a part. Zero is refused with `InvalidInput`.
        pub fn set_write_timeout(&self, time: Option<std::time::Duration>) -> std::io::Result<()> {
            self.0.green.set_write_timeout(time)
        }

        /// The read timeout, if there is one.
        pub fn read_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            self.0.green.read_timeout()
        }

        /// The write timeout, if there is one.
        pub fn write_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            self.0.green.write_timeout()
        }
    };
}

/// `Read` and `Write` for a stream socket, or for a reference to one.
macro_rules! read_and_write {
    ($($type:ty),*) => {$(
        impl std::io::Read for $type {
            #[inline]
            fn read(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
                self.0.read(buf)
            }

            #[inline]
            fn read_vectored(&mut self, bufs: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                self.0.read_vectored(bufs)
            }
        }

        impl std::io::Write for $type {
            #[inline]
            fn write(&mut self, buf: &[u8]) -> std::io::Result<usize> {
                self.0.write(buf)
            }

            #[inline]
            fn write_vectored(&mut self, bufs: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                self.0.write_vectored(bufs)
            }

            #[inline]
            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    )*};
}

/// A listener's `incoming`, and the iterator that it returns.
macro_rules! incoming {
    ($listener:ident, $stream:ident) => {
        impl $listener {
            /// Iterates over connections, by calling [`accept`](Self::accept).
            ///
            /// After a cancel or a [`close`](Self::close) it gives that error once and then ends, so
            /// a loop that logs errors and goes on ends too.
            pub fn incoming(&self) -> Incoming<'_> {
                Incoming { listener: Some(self) }
            }
        }

        #[doc = concat!("The iterator of [`", stringify!($listener), "::incoming`].")]
        #[derive(Debug)]
        #[must_use = "iterators are lazy and do nothing unless consumed"]
        pub struct Incoming<'a> {
            /// `None` once it has ended.
            listener: Option<&'a $listener>,
        }

        impl Iterator for Incoming<'_> {
            type Item = std::io::Result<$stream>;

            fn next(&mut self) -> Option<Self::Item> {
                let listener = self.listener?;
                Some(listener.accept().map(|(stream, _)| stream).inspect_err(|error| {
                    let cancelled = withy_runtime::Cancelled::from_io(error).is_some();
                    if cancelled || listener.0.green.is_closed() {
                        self.listener = None;
                    }
                }))
            }
        }

        impl std::iter::FusedIterator for Incoming<'_> {}
    };
}

pub(crate) use {forward, incoming, read_and_write, socket, timeouts};
