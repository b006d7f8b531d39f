//! Channels in which every receiver gets every message.
//!
//! A channel keeps at most `capacity` messages. A receiver that falls further behind than that
//! holds nobody up: it loses the oldest, and is told how many. The ends work in any task and on
//! plain threads, and [`Select::recv_broadcast`](super::Select::recv_broadcast) waits for a
//! receiver among other things.
//!
//! # Examples
//!
//! ```
//! use withy::channel::broadcast::{self, RecvError};
//!
//! let (sender, mut early) = broadcast::channel(2);
//! sender.send(1).unwrap();
//! let mut late = sender.subscribe();
//! sender.send(2).unwrap();
//! sender.send(3).unwrap();
//! assert_eq!([late.recv(), late.recv()], [Ok(2), Ok(3)]);
//! assert_eq!([early.recv(), early.recv()], [Err(RecvError::Lagged(1)), Ok(2)]);
//! ```

use std::convert::identity;
use std::time::Duration;

use super::error::SendError;
use super::feed::{Next, Reader, Writer};
use super::traits::{end_traits, error_traits};
use crate::Cancelled;

/// Makes a channel that keeps `capacity` messages, and takes memory only for those that are unread.
///
/// # Panics
///
/// If `capacity` is 0.
#[must_use]
#[track_caller]
pub fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    assert!(capacity > 0, "a broadcast channel needs a capacity of at least 1");
    let sender = Sender(Writer::new(capacity, None));
    let receiver = sender.subscribe();
    (sender, receiver)
}

/// The sending end of a broadcast channel. Clone it for more senders.
pub struct Sender<T>(Writer<T>);

/// The receiving end of a broadcast channel. A clone goes on from the same message.
pub struct Receiver<T>(pub(super) Reader<T>);

impl<T> Sender<T> {
    /// Sends a message to all the present receivers. If the channel is full, the oldest is lost.
    ///
    /// It never waits for a receiver, but now and then lets other tasks run.
    ///
    /// # Errors
    ///
    /// If there is no receiver now, or the caller is cancelled when it should let others run. The
    /// error holds the message.
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.0.send(message, Duration::ZERO)
    }

    /// As [`send`](Self::send), but a full channel first gives its slowest receiver `grace` to make
    /// room. So a burst costs a receiver nothing for as long as it keeps reading.
    ///
    /// A receiver that has stopped delays the senders once: having lagged, it is not waited for until
    /// it reads again.
    pub fn send_with_grace(&self, message: T, grace: Duration) -> Result<(), SendError<T>> {
        self.0.send(message, grace)
    }

    /// Makes a receiver for the messages that are sent from now on.
    pub fn subscribe(&self) -> Receiver<T> {
        Receiver(self.0.subscribe())
    }

    /// How many receivers there are.
    pub fn receiver_count(&self) -> usize {
        self.0.receivers()
    }
}

impl<T> Receiver<T> {
    /// How many messages it has yet to receive. If that is over the capacity, it has lagged.
    pub fn len(&self) -> usize {
        self.0.behind() as usize
    }

    /// Whether it has received all that was sent.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: Clone> Receiver<T> {
    /// Waits for the next message.
    ///
    /// # Errors
    ///
    /// If messages were lost, if none is left and every sender is gone, or if the caller is cancelled
    /// first. After `Lagged`, the next call gives the oldest message that is left.
    pub fn recv(&mut self) -> Result<T, RecvError> {
        result(self.0.read().map_err(RecvError::Cancelled)?)
    }

    /// Takes the next message if it is there. It never lets other tasks run.
    ///
    /// # Errors
    ///
    /// If there is none, or messages were lost.
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        match self.0.try_read().ok_or(TryRecvError::Empty)? {
            Next::Message(message) => Ok(message),
            Next::Lagged(missed) => Err(TryRecvError::Lagged(missed)),
            Next::Closed => Err(TryRecvError::Closed),
        }
    }
}

pub(super) fn result<T>(next: Next<T>) -> Result<T, RecvError> {
    match next {
        Next::Message(message) => Ok(message),
        Next::Lagged(missed) => Err(RecvError::Lagged(missed)),
        Next::Closed => Err(RecvError::Closed),
    }
}

/// Why [`Receiver::recv`] failed.
///
/// As an [`io::Error`](std::io::Error) it is `Other`, `UnexpectedEof`, or what its [`Cancelled`] becomes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecvError {
    /// The receiver was too slow, and has missed that many messages.
    Lagged(u64),
    /// No message is left, and every sender is gone.
    Closed,
    /// The caller was cancelled.
    Cancelled(Cancelled),
}

/// Why [`Receiver::try_recv`] failed.
///
/// As an [`io::Error`](std::io::Error) it is `WouldBlock`, `Other` or `UnexpectedEof`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TryRecvError {
    /// There is no message now, but one may come.
    Empty,
    /// The receiver was too slow, and has missed that many messages.
    Lagged(u64),
    /// No message is left, and every sender is gone.
    Closed,
}

error_traits! {
    RecvError as identity;
    Lagged(missed) => Other, "the receiver is too slow: messages missed: {missed}";
    Closed => UnexpectedEof, "cannot receive from the channel: it is empty and every sender is gone";
    @ Cancelled(why) => why, "cannot receive from the channel";
}

error_traits! {
    TryRecvError as identity;
    Empty => WouldBlock, "cannot receive from the channel without waiting: it is empty";
    Lagged(missed) => Other, "the receiver is too slow: messages missed: {missed}";
    Closed => UnexpectedEof, "cannot receive from the channel: it is empty and every sender is gone";
}

end_traits!(Sender shows receivers: Self::receiver_count, Receiver shows len: Self::len);
