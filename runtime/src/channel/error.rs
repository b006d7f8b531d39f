//! Why a send or a receive failed.

use std::convert::identity;
use std::fmt;

use super::traits::error_traits;
use crate::Cancelled;

/// Why [`Sender::send`](super::Sender::send) failed, with the message that was not sent.
///
/// As an [`io::Error`](std::io::Error) it is `BrokenPipe`, or what its [`Cancelled`] becomes.
#[derive(Clone, PartialEq, Eq)]
pub enum SendError<T> {
    /// Every receiver is gone.
    Closed(T),
    /// The caller was cancelled.
    Cancelled(T, Cancelled),
}

/// Why [`Sender::try_send`](super::Sender::try_send) failed, with the message that was not sent.
///
/// As an [`io::Error`](std::io::Error) it is `WouldBlock` or `BrokenPipe`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// There is no room, and no receiver is waiting.
    Full(T),
    /// Every receiver is gone.
    Closed(T),
}

/// Why [`Receiver::recv`](super::Receiver::recv) failed.
///
/// As an [`io::Error`](std::io::Error) it is `UnexpectedEof`, or what its [`Cancelled`] becomes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecvError {
    /// No message is left, and every sender is gone.
    Closed,
    /// The caller was cancelled.
    Cancelled(Cancelled),
}

/// Why [`Receiver::try_recv`](super::Receiver::try_recv) failed.
///
/// As an [`io::Error`](std::io::Error) it is `WouldBlock` or `UnexpectedEof`.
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

error_traits! {
    SendError<T> as |_| Closed(());
    Closed(_) => BrokenPipe, "cannot send on the channel: every receiver is gone";
    @ Cancelled(_, why) => why, "cannot send on the channel";
}

error_traits! {
    TrySendError<T> as |error| if let Full(_) = error { Full(()) } else { Closed(()) };
    Full(_) => WouldBlock, "cannot send on the channel without waiting: it is full";
    Closed(_) => BrokenPipe, "cannot send on the channel: every receiver is gone";
}

error_traits! {
    RecvError as identity;
    Closed => UnexpectedEof, "cannot receive from the channel: it is empty and every sender is gone";
    @ Cancelled(why) => why, "cannot receive from the channel";
}

error_traits! {
    TryRecvError as identity;
    Empty => WouldBlock, "cannot receive from the channel without waiting: it is empty";
    Closed => UnexpectedEof, "cannot receive from the channel: it is empty and every sender is gone";
}
