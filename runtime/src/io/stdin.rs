//! The twin of std's `stdin`.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, BufRead, BufReader, Chain, IsTerminal, Lines, Read};
use std::sync::PoisonError;

use super::sys;
use super::{blocking_mode, read_ahead};
use crate::engine::shared_static;
use crate::sync::{Mutex, MutexGuard};

shared_static! {
    /// The buffer is made at the first use.
    static INPUT: Mutex<Option<Input>> = Mutex::new(None);
}

/// What a failed read has given back, and then the rest of the input.
type Input = Chain<VecDeque<u8>, BufReader<Unbuffered>>;

struct Unbuffered;

impl Read for Unbuffered {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let read = if sys::CAN_POLL_STREAMS {
            blocking_mode::read(&io::stdin(), buf)
        } else {
            read_ahead::read(buf)
        };
        match read {
            // As in std, a process with no stdin has an empty one.
            Err(error) if sys::is_bad_descriptor(&error) => Ok(0),
            read => read,
        }
    }
}

/// The process's standard input: [`std::io::stdin`], but waiting suspends only the task, and can be
/// cancelled. It leaves the descriptor's mode alone.
///
/// Its buffer is not std's, so read through only one of the two.
///
/// ```no_run
/// withy::run(|| {
///     let mut name = String::new();
///     withy::with_timeout(std::time::Duration::from_secs(10), || {
///         withy::io::stdin().read_line(&mut name)
///     })
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[must_use]
pub fn stdin() -> Stdin {
    Stdin(io::stdin())
}

/// A handle on the standard input, from [`stdin`]. Each call locks it.
pub struct Stdin(io::Stdin);

/// The sole use of the standard input, from [`Stdin::lock`]. It may be held across waits.
#[must_use = "stdin unlocks at once if the lock is not kept"]
pub struct StdinLock<'a> {
    input: MutexGuard<'a, Option<Input>>,
    handle: io::Stdin,
}

impl Stdin {
    /// Waits for the sole use of the input, even if the caller is cancelled.
    pub fn lock(&self) -> StdinLock<'static> {
        StdinLock::new(INPUT.lock())
    }

    /// Appends a line to `buf`, as [`BufRead::read_line`] does. After a cancel, `buf` has the
    /// characters that had arrived, and the next call goes on from there.
    pub fn read_line(&self, buf: &mut String) -> io::Result<usize> {
        self.lock_cancellable()?.read_line(buf)
    }

    /// Locks the input, and iterates over its lines.
    pub fn lines(self) -> Lines<StdinLock<'static>> {
        self.lock().lines()
    }

    /// Whether it is a terminal. std's `IsTerminal` cannot be implemented outside std.
    pub fn is_terminal(&self) -> bool {
        self.0.is_terminal()
    }

    fn lock_cancellable(&self) -> io::Result<StdinLock<'static>> {
        Ok(StdinLock::new(INPUT.lock_cancellable()?))
    }
}

impl<'a> StdinLock<'a> {
    fn new(locked: std::sync::LockResult<MutexGuard<'a, Option<Input>>>) -> Self {
        Self { input: locked.unwrap_or_else(PoisonError::into_inner), handle: io::stdin() }
    }

    /// Whether it is a terminal.
    pub fn is_terminal(&self) -> bool {
        self.handle.is_terminal()
    }

    fn reader(&mut self) -> &mut Input {
        self.input.get_or_insert_with(|| VecDeque::new().chain(BufReader::new(Unbuffered)))
    }

    /// Has the next read begin with `bytes`.
    fn give_back(&mut self, bytes: &[u8]) {
        if let Some((first, rest)) = self.input.take().map(Chain::into_inner) {
            *self.input =
                Some(bytes.iter().copied().chain(first).collect::<VecDeque<_>>().chain(rest));
        }
    }

    /// Appends what `read` reads to `text`. If `read` fails in the middle of a character, std would drop all
    /// that it has read. This keeps the whole characters, and gives the rest back.
    fn read_text(
        &mut self,
        text: &mut String,
        read: impl FnOnce(&mut Input, &mut Vec<u8>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut bytes = Vec::new();
        let result = read(self.reader(), &mut bytes);
        if let (Err(_), Err(invalid)) = (&result, str::from_utf8(&bytes)) {
            self.give_back(&bytes.split_off(invalid.valid_up_to()));
        }
        bytes.as_slice().read_to_string(text).and(result)
    }
}

impl Read for StdinLock<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.reader().read(buf)
    }

    fn read_to_string(&mut self, buf: &mut String) -> io::Result<usize> {
        self.read_text(buf, Input::read_to_end)
    }
}

impl BufRead for StdinLock<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.reader().fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.reader().consume(amount);
    }

    fn read_line(&mut self, buf: &mut String) -> io::Result<usize> {
        self.read_text(buf, |input, bytes| input.read_until(b'\n', bytes))
    }
}

/// The calls that read more than once hold the lock throughout, as std's do.
macro_rules! read_under_lock {
    ($($reader:ty),*) => {$(
        impl Read for $reader {
            fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                self.lock_cancellable()?.read(buf)
            }

            fn read_exact(&mut self, buf: &mut [u8]) -> io::Result<()> {
                self.lock_cancellable()?.read_exact(buf)
            }

            fn read_to_end(&mut self, buf: &mut Vec<u8>) -> io::Result<usize> {
                self.lock_cancellable()?.read_to_end(buf)
            }

            fn read_to_string(&mut self, buf: &mut String) -> io::Result<usize> {
                self.lock_cancellable()?.read_to_string(buf)
            }
        }
    )*};
}
read_under_lock!(Stdin, &Stdin);

/// The traits that a standard stream takes from the std handle in its field.
macro_rules! handle_traits {
    ($name:ident $(<$life:lifetime>)?, $field:tt) => {
        sys::impl_as_stream!($name$(<$life>)?, $field);

        impl fmt::Debug for $name$(<$life>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(super) use handle_traits;

handle_traits!(Stdin, 0);
handle_traits!(StdinLock<'_>, handle);
