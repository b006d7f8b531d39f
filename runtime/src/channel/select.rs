//! Waiting on several channels, descriptors and tokens at once.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use super::arm::{Arm, Subscription, Transfer, Until};
use super::choice::{Choice, Claim};
use super::conditions::{Condition, Conditions, Outcome};
use super::{Receiver, RecvError, SendError, Sender, broadcast, watch};
use crate::engine::base::{Mutex, thread_local};
use crate::engine::sys::{self, AsFd, Direction, Sock};
use crate::engine::wait::{self, CancelToken, Cancelled, checkpoint, with_deadline};
use crate::time;

thread_local! {
    /// Shuffles the arms. The seed is fixed so that a test in virtual time repeats itself.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no `const` form")]
    static ORDER: RefCell<fastrand::Rng> = RefCell::new(fastrand::Rng::with_seed(0));
}

/// Waits on several sends, receives, descriptors and tokens, of which exactly one takes effect.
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

    /// Adds an arm that receives from a broadcast channel. `then` can get `Lagged` and `Closed`.
    pub fn recv_broadcast<M: Clone>(
        mut self,
        receiver: &'a mut broadcast::Receiver<M>,
        then: impl FnOnce(Result<M, broadcast::RecvError>) -> T + 'a,
    ) -> Self {
        let then = |reader: &mut _| then(broadcast::take_ready(reader));
        self.arms.push(Box::new(Subscription { reader: &mut receiver.0, ticket: None, then }));
        self
    }

    /// Adds an arm that wins when a watch channel has a value that `receiver` has not seen. The only
    /// error that `then` can get is `Closed`.
    pub fn changed<M: Clone>(
        mut self,
        receiver: &'a mut watch::Receiver<M>,
        then: impl FnOnce(Result<M, RecvError>) -> T + 'a,
    ) -> Self {
        let then = |reader: &mut _| then(watch::take_ready(reader));
        self.arms.push(Box::new(Subscription { reader: &mut receiver.0, ticket: None, then }));
        self
    }

    /// Adds an arm that wins when a read, a receive or an accept on `source` would not block. So one
    /// task can serve both a connection that cannot be split, such as a TLS stream, and its mailbox.
    ///
    /// Ready means what it does for [`io::wait`](crate::io::wait). Bytes that are already in a buffer
    /// above the descriptor do not count, so use those up first. `then` gets an error only if the
    /// system refuses the wait.
    ///
    /// ```
    /// use std::io::Write;
    /// use withy::channel::{self, Select};
    ///
    /// let (reader, mut writer) = std::io::pipe()?;
    /// let (_post, mailbox) = channel::unbounded::<String>();
    /// let event = withy::run(|| {
    ///     withy::spawn(move || writer.write_all(b"hi"));
    ///     Select::new()
    ///         .readable(&reader, |ready| ready.map(|()| "input"))
    ///         .recv(&mailbox, |_| Ok("mail"))
    ///         .wait()?
    /// })?;
    /// assert_eq!(event, "input");
    /// # std::io::Result::Ok(())
    /// ```
    pub fn readable(
        self,
        source: &'a impl AsFd,
        then: impl FnOnce(io::Result<()>) -> T + 'a,
    ) -> Self {
        self.until(Condition::Ready(Sock::of(sys::borrow(source)), Direction::Recv), then)
    }

    /// As [`readable`](Self::readable), for room to write or the end of a connect.
    pub fn writable(
        self,
        source: &'a impl AsFd,
        then: impl FnOnce(io::Result<()>) -> T + 'a,
    ) -> Self {
        self.until(Condition::Ready(Sock::of(sys::borrow(source)), Direction::Send), then)
    }

    /// Adds an arm that wins once `token` is cancelled, even if the caller runs inside that token.
    pub fn cancelled(self, token: &CancelToken, then: impl FnOnce() -> T + 'a) -> Self {
        self.until(Condition::Cancelled(token.clone()), |_| then())
    }

    fn until(mut self, condition: Condition, then: impl FnOnce(io::Result<()>) -> T + 'a) -> Self {
        self.arms.push(Box::new(Until { condition: Some(condition), then }));
        self
    }

    /// Adds an arm that wins if no other is ready by `deadline`. Of several, the earliest counts.
    ///
    /// An arm that is ready wins even after the deadline, so a deadline of now polls.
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
        let _ = ORDER.try_with(|order| order.borrow_mut().shuffle(&mut self.arms));
        let outcome = self.decide();
        self.arms.iter_mut().for_each(|arm| arm.unregister());

        match (outcome, self.deadline) {
            (Ok((index, waited)), _) => Ok(self.arms.swap_remove(index).finish(waited)),
            // The caller's own regions come before the deadline arm.
            (Err(_), Some((deadline, then))) if time::now() >= deadline => {
                checkpoint().map(|()| then())
            }
            (Err(cancelled), _) => Err(cancelled),
        }
    }

    /// Gives the first arm that is ready now, or else waits for one. It leaves the arms registered.
    fn decide(&mut self) -> Result<Outcome, Cancelled> {
        let mut conditions = Conditions::default();
        for (index, arm) in self.arms.iter_mut().enumerate() {
            arm.take_condition().into_iter().for_each(|it| conditions.add(index, it));
        }
        let met = conditions.first_met();
        let before_met = met.as_ref().map_or(self.arms.len(), |(index, _)| *index);

        let choice = Arc::new(Mutex::new(Choice::Open));
        // A further arm in the same wait list could never win before the first, and each arm in the
        // other direction would have to skip it, which is quadratic. So it is left out.
        let mut lists = BTreeSet::new();
        let ready = self.arms[..before_met].iter_mut().enumerate().position(|(index, arm)| {
            arm.list_id().is_none_or(|list| lists.insert(list))
                && arm.start(Claim::Arm { choice: Arc::clone(&choice), index })
        });
        let wait = || wait_for_winner(&choice, conditions, met);
        match (ready, &self.deadline) {
            (Some(index), _) => Ok((index, Ok(()))),
            (None, Some((deadline, _))) => with_deadline(*deadline, wait),
            (None, None) => wait(),
        }
    }
}

/// An arm that a peer has committed has taken effect, so it comes before a condition that is `met`.
fn wait_for_winner(
    choice: &Mutex<Choice>,
    mut conditions: Conditions,
    mut met: Option<Outcome>,
) -> Result<Outcome, Cancelled> {
    loop {
        let waited = if met.is_some() { Ok(()) } else { conditions.wait() };
        met = met.or_else(|| conditions.first_met());
        let mut choice = choice.lock();
        if let Choice::Won(index) = *choice {
            return Ok((index, Ok(())));
        }
        if let Some(outcome) = met {
            *choice = Choice::Won(outcome.0);
            return Ok(outcome);
        }
        if let Err(cancelled) = waited {
            *choice = Choice::Abandoned;
            return Err(cancelled);
        }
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
