//! Channels that hold one value, such as a configuration, and tell their receivers when it changes.
//!
//! A slow receiver skips to the latest value. Receivers get clones, so put a large value in an `Arc`.
//! The ends work in any task and on plain threads, and [`Select::changed`](super::Select::changed)
//! waits for a receiver among other things.
//!
//! # Examples
//!
//! ```
//! let (sender, mut level) = withy::channel::watch::channel("info");
//! assert_eq!(level.get(), "info");
//! sender.send("debug");
//! sender.send("trace");
//! assert_eq!(level.changed(), Ok("trace"));
//! assert!(!level.has_changed());
//! ```

use std::sync::Arc;

use super::error::RecvError;
use super::feed::{Next, Reader, Writer};
use super::traits::end_traits;
use crate::engine::spend_budget_regardless;

/// Makes a channel that holds `initial`, which does not count as a change.
#[must_use]
pub fn channel<T>(initial: T) -> (Sender<T>, Receiver<T>) {
    let sender = Sender(Writer::new(1, Some(initial)));
    let receiver = sender.subscribe();
    (sender, receiver)
}

/// The sending end of a watch channel. Clone it for more senders.
pub struct Sender<T>(Writer<T>);

/// The receiving end of a watch channel. A clone has seen the same changes.
pub struct Receiver<T>(pub(super) Reader<T>);

impl<T> Sender<T> {
    /// Replaces the value, even if there is no receiver now or the caller is cancelled.
    ///
    /// It never waits for a receiver, but now and then lets other tasks run.
    pub fn send(&self, value: T) {
        self.0.push(value);
        spend_budget_regardless();
    }

    /// The present value.
    pub fn get(&self) -> T
    where
        T: Clone,
    {
        value(self.0.latest())
    }

    /// Makes a receiver for the changes from now on.
    pub fn subscribe(&self) -> Receiver<T> {
        Receiver(self.0.subscribe())
    }

    /// How many receivers there are.
    pub fn receiver_count(&self) -> usize {
        self.0.receivers()
    }
}

impl<T> Receiver<T> {
    /// The present value. It does not mark a change as seen.
    pub fn get(&self) -> T
    where
        T: Clone,
    {
        value(self.0.latest())
    }

    /// Whether there is a value that [`changed`](Self::changed) has not returned.
    pub fn has_changed(&self) -> bool {
        self.0.behind() > 0
    }

    /// Waits until there is a value that this receiver has not seen, and returns the latest.
    ///
    /// # Errors
    ///
    /// If there is none and every sender is gone, or the caller is cancelled first.
    pub fn changed(&mut self) -> Result<T, RecvError>
    where
        T: Clone,
    {
        result(self.0.read().map_err(RecvError::Cancelled)?)
    }
}

fn value<T: Clone>(latest: Option<Arc<T>>) -> T {
    Arc::unwrap_or_clone(latest.expect("the feed retains its latest message"))
}

/// A watch channel's receiver never lags.
pub(super) fn result<T>(next: Next<T>) -> Result<T, RecvError> {
    if let Next::Message(value) = next { Ok(value) } else { Err(RecvError::Closed) }
}

end_traits!(Sender shows receivers: Self::receiver_count, Receiver shows has_changed: Self::has_changed);
