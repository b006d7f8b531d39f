//! Runs one connection's handler, and logs its error or its panic.

use std::any::Any;
use std::fmt::{self, Debug, Display, Write};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use withy_runtime::Cancelled;
use withy_runtime::internal::log::{self, Level};

use crate::sys;

/// The handler ended with an error or a panic, which has been logged.
pub(super) struct Failed;

/// Keeps the handler's error or panic from reaching the server.
pub(super) fn catch<T: Default>(
    peer: &dyn Debug,
    handler: impl FnOnce() -> io::Result<T>,
) -> Result<T, Failed> {
    let fail = |level, cause: &dyn Display| {
        log::log!(level, "closed the connection from {peer:?}: {}", Escaped(cause));
        Err(Failed)
    };
    match catch_unwind(AssertUnwindSafe(handler)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) if Cancelled::from_io(&error).is_some_and(|why| !why.is_timeout()) => {
            Ok(T::default())
        }
        // This is how a socket's timeout fails, and the system's words for it mislead.
        Ok(Err(error)) if sys::is_timeout(&error) => {
            fail(Level::Warn, &"a read or write timed out")
        }
        Ok(Err(error)) => fail(Level::Warn, &error),
        Err(panic) => fail(Level::Error, &format!("its handler panicked: {}", message(&*panic))),
    }
}

fn message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}

/// Escapes control characters, since a handler's message may quote what the peer sent.
struct Escaped<T>(T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}
