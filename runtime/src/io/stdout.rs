//! The twins of std's `stdout` and `stderr`.

use std::cell::RefCell;
use std::convert::Infallible;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::marker::PhantomData;
use std::process::Stdio;
use std::rc::{Rc, Weak};
use std::sync::{LockResult, PoisonError};
use std::thread;

use super::blocking_mode;
use super::stdin::handle_traits;
use super::sys;
use crate::Cancelled;
use crate::engine::shared_static;
use crate::sync::{Mutex, MutexGuard};
use crate::task::{self, LocalKey, TaskId};

/// A stream's guard, which all the locks of its holder share.
struct Guard {
    _mutex: MutexGuard<'static, ()>,
    /// The task that took it, or `None` for a plain thread.
    task: Option<TaskId>,
}

type Held = RefCell<Weak<Guard>>;

/// Who may take a stream's lock again while it is held, as with std's.
struct Holder {
    /// Lets in the task that took the lock, with its generators. If a plain thread took it, that is any
    /// task of a runtime that the thread then runs.
    on_thread: &'static thread::LocalKey<Held>,
    /// Lets in a task or a generator that has taken the lock or written through it, wherever it runs now.
    in_coroutine: &'static LocalKey<Held>,
}

impl Holder {
    fn lock<E>(
        &self,
        lock: impl FnOnce() -> Result<LockResult<MutexGuard<'static, ()>>, E>,
    ) -> Result<Rc<Guard>, E> {
        let task = task::current().map(|task| task.id());
        let on_thread = self.on_thread.try_with(|held| held.borrow().upgrade()).ok().flatten();
        let own = on_thread.filter(|guard| guard.task.is_none() || guard.task == task);
        if let Some(guard) = own.or_else(|| self.in_coroutine.with_borrow(Weak::upgrade)) {
            return Ok(guard);
        }
        let guard =
            Rc::new(Guard { _mutex: lock()?.unwrap_or_else(PoisonError::into_inner), task });
        let _ = self.on_thread.try_with(|held| held.replace(Rc::downgrade(&guard)));
        self.admit_caller(&guard);
        Ok(guard)
    }

    fn admit_caller(&self, guard: &Rc<Guard>) {
        self.in_coroutine.set(Rc::downgrade(guard));
    }
}

macro_rules! output {
    ($(#[$doc:meta])* $get:ident, $handle:ident, $lock:ident, $MUTEX:ident, $HELD:ident) => {
        shared_static! {
            static $MUTEX: Mutex<()> = Mutex::new(());
        }
        static $HELD: Holder = {
            thread_local!(static ON_THREAD: Held = const { RefCell::new(Weak::new()) });
            static IN_COROUTINE: LocalKey<Held> = LocalKey::new(RefCell::default);
            Holder { on_thread: &ON_THREAD, in_coroutine: &IN_COROUTINE }
        };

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
            guard: Rc<Guard>,
            handle: io::$handle,
            /// std's twin has this lifetime, which is always `'static`.
            stream: PhantomData<&'a ()>,
        }

        impl $handle {
            /// Waits for the sole use of the stream, even if the caller is cancelled. The task that
            /// holds the lock may take it again, in a generator too. It does not keep out std's macros, such as `println!`.
            pub fn lock(&self) -> $lock<'static> {
                let Ok(guard) = $HELD.lock(|| Ok::<_, Infallible>($MUTEX.lock()));
                $lock { guard, handle: io::$get(), stream: PhantomData }
            }

            /// Whether it is a terminal. std's `IsTerminal` cannot be implemented outside std.
            pub fn is_terminal(&self) -> bool {
                self.0.is_terminal()
            }

            fn lock_cancellable(&self) -> Result<$lock<'static>, Cancelled> {
                let guard = $HELD.lock(|| $MUTEX.lock_cancellable())?;
                Ok($lock { guard, handle: io::$get(), stream: PhantomData })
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
                $HELD.admit_caller(&self.guard);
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
