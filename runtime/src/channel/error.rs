//! Why a send or a receive failed.

use std::error::Error;
use std::{fmt, io};

use crate::engine::wait::Cancelled;

const NO_RECEIVER: &str = "cannot send on the channel: every receiver is gone";
const NO_SENDER: &str = "cannot receive from the channel: it is empty and every sender is gone";
const FULL: &str = "cannot send on the channel without waiting: it is full";
const EMPTY: &str = "cannot receive from the channel without waiting: it is empty";

/// Why [`Sender::send`](super::Sender::send) failed, with the message that was not sent.
///
/// As an [`io::Error`] it is `BrokenPipe`, or what its [`Cancelled`] becomes.
#[derive(Clone, PartialEq, Eq)]
pub enum SendError<T> {
    /// Every receiver is gone.
    Closed(T),
    /// The caller was cancelled.
    Cancelled(T, Cancelled),
}

/// Why [`Sender::try_send`](super::Sender::try_send) failed, with the message that was not sent.
///
/// As an [`io::Error`] it is `WouldBlock` or `BrokenPipe`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// There is no room, and no receiver is waiting.
    Full(T),
    /// Every receiver is gone.
    Closed(T),
}

/// Why [`Receiver::recv`](super::Receiver::recv) failed.
///
/// As an [`io::Error`] it is `UnexpectedEof`, or what its [`Cancelled`] becomes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecvError {
    /// No message is left, and every sender is gone.
    Closed,
    /// The caller was cancelled.
    Cancelled(Cancelled),
}

/// Why [`Receiver::try_recv`](super::Receiver::try_recv) failed.
///
/// As an [`io::Error`] it is `WouldBlock` or `UnexpectedEof`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// There is no message now, but one may come.
    Empty,
    /// No message is left, and every sender is gone.
    Closed,
}

impl<T> SendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Closed(message) | Self::Cancelled(message, _)) = self;
        message
    }
}

impl<T> TrySendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Full(message) | Self::Closed(message)) = self;
        message
    }
}

// The message is left out, so that `unwrap` and `?` work whatever its type.
impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(_) => f.write_str("Closed(..)"),
            Self::Cancelled(_, cancelled) => write!(f, "Cancelled(.., {cancelled:?})"),
        }
    }
}

impl<T> fmt::Debug for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => "Full(..)",
            Self::Closed(_) => "Closed(..)",
        })
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(_) => f.write_str(NO_RECEIVER),
            Self::Cancelled(_, cancelled) => write!(f, "cannot send on the channel: {cancelled}"),
        }
    }
}

impl<T> fmt::Display for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full(_) => FULL,
            Self::Closed(_) => NO_RECEIVER,
        })
    }
}

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str(NO_SENDER),
            Self::Cancelled(cancelled) => write!(f, "cannot receive from the channel: {cancelled}"),
        }
    }
}

impl fmt::Display for TryRecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => EMPTY,
            Self::Closed => NO_SENDER,
        })
    }
}

impl<T> Error for SendError<T> {}
impl<T> Error for TrySendError<T> {}
impl Error for RecvError {}
impl Error for TryRecvError {}

impl<T> From<SendError<T>> for io::Error {
    fn from(error: SendError<T>) -> Self {
        match error {
            SendError::Closed(_) => Self::new(io::ErrorKind::BrokenPipe, SendError::Closed(())),
            SendError::Cancelled(_, cancelled) => cancelled.into(),
        }
    }
}

impl<T> From<TrySendError<T>> for io::Error {
    fn from(error: TrySendError<T>) -> Self {
        match error {
            TrySendError::Full(_) => Self::new(io::ErrorKind::WouldBlock, TrySendError::Full(())),
            TrySendError::Closed(_) => {
                Self::new(io::ErrorKind::BrokenPipe, TrySendError::Closed(()))
            }
        }
    }
}

impl From<RecvError> for io::Error {
    fn from(error: RecvError) -> Self {
        match error {
            RecvError::Closed => Self::new(io::ErrorKind::UnexpectedEof, error),
            RecvError::Cancelled(cancelled) => cancelled.into(),
        }
    }
}

impl From<TryRecvError> for io::Error {
    fn from(error: TryRecvError) -> Self {
        match error {
            TryRecvError::Empty => Self::new(io::ErrorKind::WouldBlock, error),
            TryRecvError::Closed => Self::new(io::ErrorKind::UnexpectedEof, error),
        }
    }
}
