//! Waiting on several channels at once.

use std::borrow::BorrowMut;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::choice::{Choice, Claim};
use super::end::{End, Registration};
use super::{Receiver, RecvError, SendError, Sender};
use crate::base::{Mutex, thread_local};
use crate::fiber::Cause;
use crate::time;
use crate::wait::{self, Cancelled, checkpoint, with_deadline};

thread_local! {
    /// Shuffles the arms. The seed is fixed so that a test in virtual time repeats itself.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no `const` form")]
    static ORDER: RefCell<fastrand::Rng> = RefCell::new(fastrand::Rng::with_seed(0));
}

/// Waits on several sends and receives, of which exactly one takes effect.
///
/// Each arm has a closure. [`wait`](Self::wait) calls that of the winner, and returns its result.
/// Among the arms that are ready, one is picked at random, so none starves. An arm on a closed
/// channel is ready, and its closure gets the `Closed` error.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use withy::channel::{self, Select};
///
/// let (_commands, command) = channel::unbounded::<String>();
/// let (reports, report) = channel::bounded(1);
/// let mut unsent = Some(42);
///
/// let event = withy::run(|| {
///     Select::new()
///         .recv(&command, |_| "got a command")
///         .send(&reports, &mut unsent, |_| "sent the report")
///         .deadline(withy::time::now() + Duration::from_secs(1), || "gave up")
///         .wait()
/// })?;
/// assert_eq!(event, "sent the report");
/// assert_eq!((unsent, report.try_recv()), (None, Ok(42)));
/// # Ok::<(), withy::Cancelled>(())
/// ```
#[must_use = "a Select does nothing until `wait` is called"]
pub struct Select<'a, T> {
    arms: Vec<Box<dyn Arm<T> + 'a>>,
    deadline: Option<(Instant, Box<dyn FnOnce() -> T + 'a>)>,
}

impl<'a, T> Select<'a, T> {
    /// Starts with no arms.
    pub fn new() -> Self {
        Self { arms: Vec::new(), deadline: None }
    }

    /// Adds an arm that receives a message. The only error that `then` can get is `Closed`.
    pub fn recv<M>(
        mut self,
        receiver: &'a Receiver<M>,
        then: impl FnOnce(Result<M, RecvError>) -> T + 'a,
    ) -> Self {
        let then = |message: Option<M>| then(message.ok_or(RecvError::Closed));
        self.arms.push(Box::new(Transfer {
            end: &receiver.end,
            message: None,
            registration: None,
            then,
        }));
        self
    }

    /// Adds an arm that sends the message in `slot`, which is taken only if this arm wins. The only
    /// error that `then` can get is `Closed`, which holds the message.
    ///
    /// With an empty slot the arm is left out, which suits a loop that only sometimes has something
    /// to send.
    pub fn send<M>(
        mut self,
        sender: &'a Sender<M>,
        slot: &'a mut Option<M>,
        then: impl FnOnce(Result<(), SendError<M>>) -> T + 'a,
    ) -> Self {
        if slot.is_some() {
            let then =
                |message: Option<M>| then(message.map(SendError::Closed).map_or(Ok(()), Err));
            self.arms.push(Box::new(Transfer {
                end: &sender.end,
                message: slot,
                registration: None,
                then,
            }));
        }
        self
    }

    /// Adds an arm that wins if no other is ready by `deadline`. Of several, the earliest counts.
    ///
    /// A channel that is ready wins even after the deadline, so a deadline of now polls.
    pub fn deadline(mut self, deadline: Instant, then: impl FnOnce() -> T + 'a) -> Self {
        if self.deadline.as_ref().is_none_or(|(earliest, _)| deadline < *earliest) {
            self.deadline = Some((deadline, Box::new(then)));
        }
        self
    }

    /// Waits until an arm wins, and returns what its closure does. With no arms, it waits until it is
    /// cancelled.
    ///
    /// # Errors
    ///
    /// If the caller is cancelled first. No arm has then taken effect.
    pub fn wait(mut self) -> Result<T, Cancelled> {
        wait::spend_budget()?;
        // In the destructor of a thread-local `ORDER` may be gone, and any order will do.
        let _ = ORDER.try_with(|order| RefCell::borrow_mut(order).shuffle(&mut self.arms));

        let choice = Arc::new(Mutex::new(Choice::Open));
        // A further arm in the same wait list could never win before the first, and each arm in the
        // other direction would have to skip it, which is quadratic. So it is left out.
        let mut lists = BTreeSet::new();
        let ready = self.arms.iter_mut().enumerate().position(|(index, arm)| {
            lists.insert(arm.list_id())
                && arm.start(Claim::Arm { choice: Arc::clone(&choice), index })
        });
        let winner = match (ready, &self.deadline) {
            (Some(index), _) => Ok(index),
            (None, Some((deadline, _))) => with_deadline(*deadline, || wait_for_winner(&choice)),
            (None, None) => wait_for_winner(&choice),
        };
        self.arms.iter_mut().for_each(|arm| arm.unregister());

        match (winner, self.deadline) {
            (Ok(index), _) => Ok(self.arms.swap_remove(index).finish()),
            // The caller's own regions come before the deadline arm.
            (Err(_), Some((deadline, then))) if time::now() >= deadline => {
                checkpoint().map(|()| then())
            }
            (Err(cancelled), _) => Err(cancelled),
        }
    }
}

fn wait_for_winner(choice: &Mutex<Choice>) -> Result<usize, Cancelled> {
    loop {
        let parked = wait::park_for(Cause::Channel);
        let mut choice = choice.lock();
        if let Choice::Won(index) = *choice {
            return Ok(index);
        }
        if let Err(cancelled) = parked {
            *choice = Choice::Abandoned;
            return Err(cancelled);
        }
    }
}

/// A [`Transfer`], with the type of its message erased.
trait Arm<T> {
    fn list_id(&self) -> (usize, bool);
    /// Says whether the arm has won at once. If not, it is a waiter until `unregister`.
    fn start(&mut self, claim: Claim) -> bool;
    fn unregister(&mut self);
    /// Calls the closure of the arm that has won.
    fn finish(self: Box<Self>) -> T;
}

struct Transfer<'a, M, S, F> {
    end: &'a End<M>,
    /// An `Option<M>`, which a receive arm owns and a send arm borrows from the caller.
    message: S,
    registration: Option<Registration>,
    then: F,
}

impl<M, T, S: BorrowMut<Option<M>>, F: FnOnce(Option<M>) -> T> Arm<T> for Transfer<'_, M, S, F> {
    fn list_id(&self) -> (usize, bool) {
        self.end.list_id()
    }

    fn start(&mut self, claim: Claim) -> bool {
        self.registration = self.end.start(self.message.borrow_mut(), claim);
        self.registration.is_none()
    }

    fn unregister(&mut self) {
        if let Some(registration) = self.registration.take() {
            *self.message.borrow_mut() = self.end.unregister(registration);
        }
    }

    fn finish(mut self: Box<Self>) -> T {
        (self.then)(self.message.borrow_mut().take())
    }
}

impl<T> Default for Select<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Select<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Select")
            .field("arms", &self.arms.len())
            .field("deadline", &self.deadline.as_ref().map(|(deadline, _)| deadline))
            .finish()
    }
}
