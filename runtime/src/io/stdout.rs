//! The twins of std's `stdout` and `stderr`.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::process::Stdio;
use std::rc::{Rc, Weak};
use std::sync::{LockResult, PoisonError};

use super::blocking_mode;
use super::stdin::handle_traits;
use crate::engine::spawn::LocalKey;
use crate::engine::sys;
use crate::engine::wait::Cancelled;
use crate::sync::{Mutex, MutexGuard};

type Guard<'a> = MutexGuard<'a, ()>;

/// Locks a stream re-entrantly, as std does: a task that holds it shares the guard that is in `held`.
fn lock_again<E>(
    held: &'static LocalKey<RefCell<Weak<Guard<'static>>>>,
    lock: impl FnOnce() -> Result<LockResult<Guard<'static>>, E>,
) -> Result<Rc<Guard<'static>>, E> {
    if let Some(guard) = held.with_borrow(Weak::upgrade) {
        return Ok(guard);
    }
    let guard = Rc::new(lock()?.unwrap_or_else(PoisonError::into_inner));
    held.set(Rc::downgrade(&guard));
    Ok(guard)
}

macro_rules! output {
    ($(#[$doc:meta])* $get:ident, $handle:ident, $lock:ident, $MUTEX:ident, $HELD:ident) => {
        crate::engine::base::shared_static! {
            static $MUTEX: Mutex<()> = Mutex::new(());
        }
        static $HELD: LocalKey<RefCell<Weak<Guard<'static>>>> = LocalKey::new(RefCell::default);

        $(#[$doc])*
        #[must_use]
        pub fn $get() -> $handle {
            $handle(io::$get())
        }

        #[doc = concat!("A handle from [`", stringify!($get), "`]. Each call locks the stream.")]
        pub struct $handle(io::$handle);

        #[doc = concat!("The sole use of the stream, from [`", stringify!($handle), "::lock`].")]
        /// It may be held across waits.
        #[must_use = "the stream unlocks at once if the lock is not kept"]
        pub struct $lock<'a> {
            _guard: Rc<Guard<'a>>,
            handle: io::$handle,
        }

        impl $handle {
            /// Waits for the sole use of the stream, even if the caller is cancelled. The task that
            /// holds the lock may take it again. It does not keep out std's macros, such as `println!`.
            pub fn lock(&self) -> $lock<'static> {
                let Ok(_guard) = lock_again(&$HELD, || Ok::<_, std::convert::Infallible>($MUTEX.lock()));
                $lock { _guard, handle: io::$get() }
            }

            /// Whether it is a terminal. std's `IsTerminal` cannot be implemented outside std.
            pub fn is_terminal(&self) -> bool {
                self.0.is_terminal()
            }

            fn lock_cancellable(&self) -> Result<$lock<'static>, Cancelled> {
                let _guard = lock_again(&$HELD, || $MUTEX.lock_cancellable())?;
                Ok($lock { _guard, handle: io::$get() })
            }
        }

        impl $lock<'_> {
            /// Whether it is a terminal.
            pub fn is_terminal(&self) -> bool {
                self.handle.is_terminal()
            }
        }

        impl Write for $lock<'_> {
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                match blocking_mode::write(&self.handle, buf) {
                    // As in std, what is written to a stream that the process lacks is thrown away.
                    Err(error) if sys::is_bad_descriptor(&error) => Ok(buf.len()),
                    written => written,
                }
            }

            fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
                blocking_mode::write_fmt(self, text)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        write_under_lock!($handle, &$handle);
        handle_traits!($handle, 0);
        handle_traits!($lock<'_>, handle);

        impl From<$handle> for Stdio {
            fn from(stream: $handle) -> Self {
                stream.0.into()
            }
        }
    };
}

macro_rules! write_under_lock {
    ($($writer:ty),*) => {$(
        impl Write for $writer {
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                self.lock_cancellable()?.write(buf)
            }

            fn write_all(&mut self, buf: &[u8]) -> io::Result<()> {
                self.lock_cancellable()?.write_all(buf)
            }

            fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
                blocking_mode::write_fmt(self, text)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}

output! {
    /// The process's standard output: [`std::io::stdout`], but a slow reader holds up only the task,
    /// and the wait for it can be cancelled. It leaves the descriptor's mode alone. On Windows a write
    /// runs to its end, as one to storage does.
    ///
    /// Unlike std's it has no buffer, so nothing is left unwritten at a cancel or an exit. Each
    /// `write!` is written as a whole; put many small writes through a `BufWriter`.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// withy::run(|| writeln!(withy::io::stdout(), "{} tasks", 3))?;
    /// # std::io::Result::Ok(())
    /// ```
    stdout, Stdout, StdoutLock, STDOUT, STDOUT_HELD
}

output! {
    /// The process's standard error: the twin of [`std::io::stderr`], which behaves as [`stdout`] does.
    stderr, Stderr, StderrLock, STDERR, STDERR_HELD
}
