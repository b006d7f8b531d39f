//! Channels with many senders and many receivers, whose waits can be cancelled.
//!
//! Messages arrive in the order in which they were sent, each at one receiver, and waiters are
//! served in the order of their arrival. A cancel or a timeout never loses a message: a call either
//! takes effect and succeeds, or fails and has done nothing. The ends work in any task of any
//! runtime, and on plain threads. [`Select`] waits on several at once, and on descriptors and tokens. In a [`broadcast`] or a
//! [`watch`] channel, each message is for every receiver.
//!
//! A channel closes when all its senders, or all its receivers, are dropped. Receivers still get
//! what was sent before; with no receiver left, those messages are dropped.
//!
//! `send` and `recv` now and then let other tasks run even if they need not wait. `try_send` and
//! `try_recv` never do.
//!
//! # Examples
//!
//! ```
//! withy::run(|| {
//!     let (sender, receiver) = withy::channel::bounded(2);
//!     withy::spawn(move || (1..=10).try_for_each(|n| sender.send(n)));
//!     assert_eq!(receiver.iter().sum::<i32>(), 55);
//! });
//! ```
//!
//! A message that is not `Send` can pass between the tasks of one worker, and no further:
//!
//! ```compile_fail,E0277
//! let (sender, receiver) = withy::channel::unbounded::<std::rc::Rc<u8>>();
//! withy::spawn(move || drop(receiver.recv()));
//! ```

mod choice;
mod conditions;
mod error;

mod end;
mod ring;

mod arm;
pub mod broadcast;
pub mod watch;

mod select;

use std::fmt;

pub(crate) use end::End;
pub use error::{RecvError, SendError, TryRecvError, TrySendError};
pub use select::Select;

use crate::engine::task::Cause;
use crate::engine::wait::{self, Cancelled};

/// Makes a channel that holds `capacity` messages, and takes memory only for those that it holds.
///
/// With 0 it is a rendezvous: each send waits for a receive.
#[must_use]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (sending, receiving) = End::pair(capacity);
    (Sender { end: sending }, Receiver { end: receiving })
}

/// Makes a channel that holds any number of messages.
#[must_use]
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    bounded(usize::MAX)
}

/// The sending end of a channel. Clone it for more senders.
pub struct Sender<T> {
    pub(crate) end: End<T>,
}

/// The receiving end of a channel. Clone it for more receivers; each message goes to one of them.
pub struct Receiver<T> {
    pub(crate) end: End<T>,
}

#[inline(always)]
fn transfer<T>(end: &End<T>, slot: &mut Option<T>) -> Result<(), Cancelled> {
    wait::spend_budget()?;
    end.transfer(
        slot,
        #[inline(always)]
        || wait::park_for(Cause::Channel),
    )
}

impl<T> Sender<T> {
    /// Waits for room, and sends a message.
    ///
    /// # Errors
    ///
    /// If every receiver is gone, or the caller is cancelled first. The error holds the message.
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        let mut slot = Some(message);
        let waited = transfer(&self.end, &mut slot);
        match (slot, waited) {
            (None, _) => Ok(()),
            (Some(message), Ok(())) => Err(SendError::Closed(message)),
            (Some(message), Err(cancelled)) => Err(SendError::Cancelled(message, cancelled)),
        }
    }

    /// Sends a message if there is room, or a receiver is waiting.
    ///
    /// # Errors
    ///
    /// If it would have to wait, or every receiver is gone. The error holds the message.
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        let mut slot = Some(message);
        let completed = self.end.try_transfer(&mut slot);
        match slot {
            None => Ok(()),
            Some(message) if completed => Err(TrySendError::Closed(message)),
            Some(message) => Err(TrySendError::Full(message)),
        }
    }
}

impl<T> Receiver<T> {
    /// Waits for a message.
    ///
    /// # Errors
    ///
    /// If no message is left and every sender is gone, or the caller is cancelled first.
    #[inline(always)]
    pub fn recv(&self) -> Result<T, RecvError> {
        let mut slot = None;
        transfer(&self.end, &mut slot).map_err(RecvError::Cancelled)?;
        slot.ok_or(RecvError::Closed)
    }

    /// Takes a message if there is one, or a sender is waiting.
    ///
    /// # Errors
    ///
    /// If there is none. The error says whether one may still come.
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        let mut slot = None;
        let completed = self.end.try_transfer(&mut slot);
        slot.ok_or(if completed { TryRecvError::Closed } else { TryRecvError::Empty })
    }

    /// Waits for each message, until the channel is closed or the caller is cancelled.
    /// [`checkpoint`](crate::checkpoint) after the loop tells which.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter { receiver: self }
    }
}

/// The iterator of [`Receiver::iter`].
#[derive(Debug)]
pub struct Iter<'a, T> {
    receiver: &'a Receiver<T>,
}

/// As [`Iter`], but it owns the receiver.
#[derive(Debug)]
pub struct IntoIter<T> {
    receiver: Receiver<T>,
}

impl<T> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.receiver.recv().ok()
    }
}

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        self.receiver.recv().ok()
    }
}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter { receiver: self }
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { end: self.end.clone() }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self { end: self.end.clone() }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("waiting", &self.end.waiting()).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("waiting", &self.end.waiting()).finish_non_exhaustive()
    }
}
