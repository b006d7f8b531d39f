//! The error that a cancelled wait gives.

use std::error::Error;
use std::{fmt, io};

use crate::engine::wake::Reason;

/// A wait was cut short. The message says why: a deadline, a token, a cancelled task or scope, or the
/// root having returned.
///
/// It converts into an [`io::Error`], so `?` passes it on, and [`from_io`](Self::from_io) gets it back.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cancelled(pub(crate) Reason);

impl Cancelled {
    /// Whether the cause is a deadline from [`with_timeout`](crate::with_timeout) or
    /// [`with_deadline`](crate::with_deadline).
    pub fn is_timeout(&self) -> bool {
        self.0 == Reason::Deadline
    }

    /// The `Cancelled` inside `error`, if it has one, however deeply it is wrapped.
    ///
    /// ```
    /// use withy::Cancelled;
    /// use std::{io, time::Duration};
    ///
    /// let nap = || -> io::Result<()> { Ok(withy::sleep(Duration::MAX)?) };
    /// let error = withy::with_timeout(Duration::ZERO, nap).unwrap_err();
    /// assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    /// assert!(Cancelled::from_io(&error).unwrap().is_timeout());
    /// ```
    pub fn from_io(error: &io::Error) -> Option<Cancelled> {
        let mut cause: &(dyn Error + 'static) = error;
        loop {
            if let Some(cancelled) = cause.downcast_ref::<Self>() {
                return Some(cancelled.clone());
            }
            // An `io::Error`'s `source` skips the error that it holds.
            cause = match cause.downcast_ref::<io::Error>() {
                Some(wrapper) => wrapper.get_ref()?,
                None => cause.source()?,
            };
        }
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Reason::Deadline => "timed out: the deadline has passed",
            Reason::Token => "cancelled by a token",
            Reason::Task | Reason::Done => "the task was cancelled",
            Reason::Scope => "the scope was cancelled",
            Reason::ScopePanicked => "cancelled by a panic in the scope",
            Reason::Shutdown => "cancelled because the root task has returned",
            Reason::Unwinding => "cancelled because the task is unwinding from a panic",
            Reason::GeneratorDropped => "cancelled because the generator was dropped",
        })
    }
}

impl Error for Cancelled {}

/// The kind is `TimedOut` for a deadline and `Other` for the rest: never one that callers retry.
impl From<Cancelled> for io::Error {
    fn from(cancelled: Cancelled) -> Self {
        let kind =
            if cancelled.is_timeout() { io::ErrorKind::TimedOut } else { io::ErrorKind::Other };
        io::Error::new(kind, cancelled)
    }
}
