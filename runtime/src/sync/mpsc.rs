//! The twin of [`std::sync::mpsc`]: its signatures and its errors, but waiting suspends only the task.
//!
//! These waits cannot be cancelled; those of [`withy::channel`](crate::channel) can. Unlike std's, even an
//! unbounded `send` lets other tasks run now and then, so do not hold a std lock's guard across it.
//!
//! # Examples
//!
//! ```
//! use withy::sync::mpsc;
//!
//! withy::run(|| {
//!     let (sender, receiver) = mpsc::channel();
//!     for n in 1..=3 {
//!         let sender = sender.clone();
//!         withy::spawn(move || sender.send(n).unwrap());
//!     }
//!     drop(sender);
//!     assert_eq!(receiver.iter().sum::<i32>(), 6);
//! });
//! ```
//!
//! A message that is not `Send` cannot reach another worker:
//!
//! ```compile_fail,E0277
//! let (sender, receiver) = withy::sync::mpsc::channel::<std::rc::Rc<u8>>();
//! withy::spawn(move || drop(receiver.recv()));
//! ```

#[doc(no_inline)]
pub use std::sync::mpsc::{RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};
use std::time::{Duration, Instant};

use crate::channel::traits::{end_traits, receiver_iterators};
use crate::channel::{self, End};
use crate::engine::{Cause, TimedOut, park_until, spend_budget_regardless};
use crate::time;

/// Makes a channel that holds any number of messages.
#[must_use]
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = sync_channel(usize::MAX);
    (Sender(sender), receiver)
}

/// Makes a channel that holds `bound` messages. With 0, each send waits for a receive.
#[must_use]
pub fn sync_channel<T>(bound: usize) -> (SyncSender<T>, Receiver<T>) {
    let (sender, receiver) = channel::bounded(bound);
    (SyncSender(sender), Receiver(receiver))
}

/// The sending end of a [`channel()`].
pub struct Sender<T>(SyncSender<T>);

/// The sending end of a [`sync_channel`].
pub struct SyncSender<T>(channel::Sender<T>);

/// The receiving end of a [`channel()`] or a [`sync_channel`].
pub struct Receiver<T>(channel::Receiver<T>);

fn transfer<T>(
    end: &End<T>,
    slot: &mut Option<T>,
    deadline: Option<Instant>,
) -> Result<(), TimedOut> {
    spend_budget_regardless();
    end.transfer(slot, || park_until(Cause::Channel, deadline))
}

impl<T> Sender<T> {
    /// Sends a message.
    ///
    /// # Errors
    ///
    /// If the receiver is gone. The error holds the message.
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.0.send(message)
    }
}

impl<T> SyncSender<T> {
    /// Waits for room, and sends a message.
    ///
    /// # Errors
    ///
    /// If the receiver is gone. The error holds the message.
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        let mut slot = Some(message);
        // With no deadline, it cannot time out.
        let _ = transfer(&self.0.0, &mut slot, None);
        slot.map_or(Ok(()), |message| Err(SendError(message)))
    }

    /// Sends a message if that needs no wait.
    ///
    /// # Errors
    ///
    /// If there is no room, or the receiver is gone. The error holds the message.
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.0.try_send(message).map_err(|error| match error {
            channel::TrySendError::Full(message) => TrySendError::Full(message),
            channel::TrySendError::Closed(message) => TrySendError::Disconnected(message),
        })
    }
}

impl<T> Receiver<T> {
    /// Waits for a message.
    ///
    /// # Errors
    ///
    /// If no message is left and every sender is gone.
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_until(None).map_err(|_| RecvError)
    }

    /// Waits for a message, for at most `timeout`.
    ///
    /// # Errors
    ///
    /// If the time runs out, or no message is left and every sender is gone.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_until(time::now().checked_add(timeout))
    }

    /// Takes a message if that needs no wait.
    ///
    /// # Errors
    ///
    /// If there is none. The error says whether one may still come.
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.0.try_recv().map_err(|error| match error {
            channel::TryRecvError::Empty => TryRecvError::Empty,
            channel::TryRecvError::Closed => TryRecvError::Disconnected,
        })
    }

    /// Waits for each message, until every sender is gone.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter { receiver: self }
    }

    /// Takes the messages that need no wait.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter { receiver: self }
    }

    fn recv_until(&self, deadline: Option<Instant>) -> Result<T, RecvTimeoutError> {
        let mut slot = None;
        transfer(&self.0.0, &mut slot, deadline).map_err(|_| RecvTimeoutError::Timeout)?;
        slot.ok_or(RecvTimeoutError::Disconnected)
    }
}

/// The iterator of [`Receiver::try_iter`].
#[derive(Debug)]
pub struct TryIter<'a, T> {
    receiver: &'a Receiver<T>,
}

impl<T> Iterator for TryIter<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.receiver.try_recv().ok()
    }
}

receiver_iterators!();
end_traits!(Sender, SyncSender);
end_traits!(@debug Receiver);
