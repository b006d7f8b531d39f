//! Channels with many senders and many receivers, whose waits can be cancelled.
//!
//! Messages arrive in the order in which they were sent, each at one receiver, and waiters are
//! served in the order of their arrival. A cancel or a timeout never loses a message: a call either
//! takes effect and succeeds, or fails and has done nothing. The ends work in any task of any
//! runtime, and on plain threads. [`Select`] waits on several at once, and on descriptors and tokens. In a
//! [`broadcast`] or a [`watch`] channel, each message is for every receiver.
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
pub(crate) mod traits;

mod end;
mod error;

mod feed;

mod arm;
pub mod broadcast;
pub mod watch;

mod inline;

mod select;

pub(crate) use end::End;
pub use error::{RecvError, SendError, TryRecvError, TrySendError};
pub use select::Select;
use traits::{end_traits, receiver_iterators};

use crate::Cancelled;
use crate::engine::{Cause, park_for, spend_budget};

/// Makes a channel that holds `capacity` messages, and takes memory only for those that it holds.
///
/// With 0 it is a rendezvous: each send waits for a receive.
#[must_use]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let (sending, receiving) = End::pair(capacity);
    (Sender(sending), Receiver(receiving))
}

/// Makes a channel that holds any number of messages.
#[must_use]
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    bounded(usize::MAX)
}

/// The sending end of a channel. Clone it for more senders.
pub struct Sender<T>(pub(crate) End<T>);

/// The receiving end of a channel. Clone it for more receivers; each message goes to one of them.
pub struct Receiver<T>(pub(crate) End<T>);

#[inline(always)]
fn transfer<T>(end: &End<T>, slot: &mut Option<T>) -> Result<(), Cancelled> {
    spend_budget()?;
    end.transfer(
        slot,
        #[inline(always)]
        || park_for(Cause::Channel),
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
        let waited = transfer(&self.0, &mut slot);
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
        let completed = self.0.try_transfer(&mut slot);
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
        transfer(&self.0, &mut slot).map_err(RecvError::Cancelled)?;
        slot.ok_or(RecvError::Closed)
    }

    /// Takes a message if there is one, or a sender is waiting.
    ///
    /// # Errors
    ///
    /// If there is none. The error says whether one may still come.
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        let mut slot = None;
        let completed = self.0.try_transfer(&mut slot);
        slot.ok_or(if completed { TryRecvError::Closed } else { TryRecvError::Empty })
    }

    /// Waits for each message, until the channel is closed or the caller is cancelled.
    /// [`checkpoint`](crate::checkpoint) after the loop tells which.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter { receiver: self }
    }
}

receiver_iterators!();
end_traits!(Sender shows waiting: |it: &Self| it.0.waiting(), Receiver shows waiting: |it: &Self| it.0.waiting());
