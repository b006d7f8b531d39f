//! The crate `log`, for withy's warnings and errors. Under `#[withy::main]` they go to stderr for as long as the
//! program has no logger. To install one for that would make the program's own `init` fail.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::{fmt, ptr};

pub use ::log::{Level, LevelFilter, Log, debug, info, log as to_logger, max_level};

pub use crate::{__withy_error as error, __withy_log as log, __withy_warn as warn};

/// What `log` gives in place of a logger, if stderr is to be used while that is so.
static NO_LOGGER: OnceLock<&'static dyn Log> = OnceLock::new();

/// From now on, until a logger is installed, warnings and errors go to stderr.
pub fn fall_back_on_stderr() {
    if ::log::max_level() == LevelFilter::Off {
        NO_LOGGER.get_or_init(logger);
    }
}

/// A logger with no fields is told from another only by its vtable. One copy of this function gives one vtable.
#[inline(never)]
fn logger() -> &'static dyn Log {
    ::log::logger()
}

/// Whether a line at `level` goes to stderr.
#[inline]
pub fn goes_to_stderr(level: Level) -> bool {
    level <= Level::Warn && NO_LOGGER.get().is_some_and(|&none| ptr::eq(none, logger()))
}

/// Whether a line at `level` goes anywhere.
#[inline]
pub fn is_wanted(level: Level) -> bool {
    level <= ::log::max_level() || goes_to_stderr(level)
}

/// Writes a line in one piece.
#[cold]
pub fn to_stderr(level: Level, line: fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("[{level} withy] {line}\n").as_bytes());
}

/// As `log::log!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __withy_log {
    (target: $target:expr, $level:expr, $($line:tt)+) => {{
        use $crate::internal::log::{goes_to_stderr, to_logger, to_stderr};
        match $level {
            level if goes_to_stderr(level) => to_stderr(level, format_args!($($line)+)),
            level => to_logger!(target: $target, level, $($line)+),
        }
    }};
    ($level:expr, $($line:tt)+) => {
        $crate::__withy_log!(target: module_path!(), $level, $($line)+)
    };
}

/// As `log::warn!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __withy_warn {
    ($($line:tt)+) => { $crate::__withy_log!($crate::internal::log::Level::Warn, $($line)+) };
}

/// As `log::error!`.
#[doc(hidden)]
#[macro_export]
macro_rules! __withy_error {
    ($($line:tt)+) => { $crate::__withy_log!($crate::internal::log::Level::Error, $($line)+) };
}
