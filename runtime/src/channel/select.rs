//! Waiting on several channels, descriptors and tokens at once.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use smallvec::SmallVec;

use super::arm::{Arm, Place, Subscription, Transfer, Until};
use super::choice::{Choice, Claim};
use super::conditions::{Condition, Conditions, Outcome};
use super::feed::Reader;
use super::inline::InlineArm;
use super::{Receiver, RecvError, SendError, Sender, broadcast, watch};
use crate::engine::descriptor::{self, AsFd, Direction, Sock};
use crate::engine::{InnerMutex, spend_budget, thread_local};
use crate::{CancelToken, Cancelled, checkpoint, time, with_deadline};

/// With more arms than this, those that wait in the same list are sought out.
const FEW: usize = 16;

thread_local! {
    /// What shuffles the arms. It starts at a fixed value, so that a test in virtual time repeats itself.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no `const` form")]
    static SEED: Cell<u64> = Cell::new(0);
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
    arms: Vec<InlineArm<'a, T>>,
    /// Boxed, since the `Select` is copied with each arm that is added.
    deadline: Option<Box<Deadline<'a, T>>>,
}

type Deadline<'a, T> = (Instant, Box<dyn FnOnce() -> T + 'a>);

impl<'a, T> Select<'a, T> {
    /// Starts with no arms.
    #[inline]
    pub fn new() -> Self {
        Self { arms: Vec::with_capacity(FEW), deadline: None }
    }

    #[inline]
    fn with(mut self, arm: impl Arm<T> + 'a) -> Self {
        self.arms.push(InlineArm::new(arm));
        self
    }

    /// Adds an arm that receives a message. The only error that `then` can get is `Closed`.
    #[inline]
    pub fn recv<M>(
        self,
        receiver: &'a Receiver<M>,
        then: impl FnOnce(Result<M, RecvError>) -> T + 'a,
    ) -> Self {
        let then = Some(|message: Option<M>| then(message.ok_or(RecvError::Closed)));
        self.with(Transfer { end: &receiver.0, message: None, then })
    }

    /// Adds an arm that sends the message in `slot`, which is taken only if this arm wins. The only
    /// error that `then` can get is `Closed`, which holds the message.
    ///
    /// With an empty slot the arm is left out, which suits a loop that only sometimes has something
    /// to send.
    pub fn send<M>(
        self,
        sender: &'a Sender<M>,
        slot: &'a mut Option<M>,
        then: impl FnOnce(Result<(), SendError<M>>) -> T + 'a,
    ) -> Self {
        let then =
            Some(|unsent: Option<M>| then(unsent.map(SendError::Closed).map_or(Ok(()), Err)));
        if slot.is_some() {
            self.with(Transfer { end: &sender.0, message: slot, then })
        } else {
            self
        }
    }

    /// Adds an arm that receives from a broadcast channel. `then` can get `Lagged` and `Closed`.
    pub fn recv_broadcast<M: Clone>(
        self,
        receiver: &'a mut broadcast::Receiver<M>,
        then: impl FnOnce(Result<M, broadcast::RecvError>) -> T + 'a,
    ) -> Self {
        let then = Some(|reader: &mut _| then(broadcast::result(Reader::read_ready(reader))));
        self.with(Subscription { reader: &mut receiver.0, then })
    }

    /// Adds an arm that wins when a watch channel has a value that `receiver` has not seen. The only
    /// error that `then` can get is `Closed`.
    pub fn changed<M: Clone>(
        self,
        receiver: &'a mut watch::Receiver<M>,
        then: impl FnOnce(Result<M, RecvError>) -> T + 'a,
    ) -> Self {
        let then = Some(|reader: &mut _| then(watch::result(Reader::read_ready(reader))));
        self.with(Subscription { reader: &mut receiver.0, then })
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
        self.until(Condition::Ready(Sock::of(descriptor::borrow(source)), Direction::Recv), then)
    }

    /// As [`readable`](Self::readable), for room to write or the end of a connect.
    pub fn writable(
        self,
        source: &'a impl AsFd,
        then: impl FnOnce(io::Result<()>) -> T + 'a,
    ) -> Self {
        self.until(Condition::Ready(Sock::of(descriptor::borrow(source)), Direction::Send), then)
    }

    /// Adds an arm that wins once `token` is cancelled, even if the caller runs inside that token.
    pub fn cancelled(self, token: &CancelToken, then: impl FnOnce() -> T + 'a) -> Self {
        self.until(Condition::Cancelled(token.clone()), |_| then())
    }

    fn until(self, condition: Condition, then: impl FnOnce(io::Result<()>) -> T + 'a) -> Self {
        self.with(Until { condition: Some(condition), then: Some(then) })
    }

    /// Adds an arm that wins if no other is ready by `deadline`. Of several, the earliest counts.
    ///
    /// An arm that is ready wins even after the deadline, so a deadline of now polls.
    pub fn deadline(mut self, deadline: Instant, then: impl FnOnce() -> T + 'a) -> Self {
        if self.deadline.as_deref().is_none_or(|(earliest, _)| deadline < *earliest) {
            self.deadline = Some(Box::new((deadline, Box::new(then))));
        }
        self
    }

    /// Waits until an arm wins, and returns what its closure does. With no arms, it waits until it is
    /// cancelled.
    ///
    /// # Errors
    ///
    /// If the caller is cancelled first. No arm has then taken effect.
    #[inline]
    pub fn wait(mut self) -> Result<T, Cancelled> {
        spend_budget()?;
        match self.shuffle_until_ready() {
            Some(index) => Ok(self.arms[index].get().finish(Ok(()))),
            None => self.wait_for_any(),
        }
    }

    /// Tries the arms in a random order, and gives the first that takes effect. Descriptors are asked
    /// together, so from the first of those on it only shuffles.
    fn shuffle_until_ready(&mut self) -> Option<usize> {
        let (mut rng, mut is_trying) = (fastrand::Rng::with_seed(SEED.with(Cell::get)), true);
        let ready = (0..self.arms.len()).find_map(|index| {
            let picked = rng.usize(index..self.arms.len());
            match is_trying.then(|| self.arms[picked].get().try_now()).flatten() {
                Some(true) => return Some(picked),
                tried => is_trying = tried.is_some(),
            }
            self.arms.swap(index, picked);
            None
        });
        SEED.with(|seed| seed.set(rng.get_seed()));
        ready
    }

    fn wait_for_any(&mut self) -> Result<T, Cancelled> {
        let mut waiting = SmallVec::new();
        let outcome = self.decide(&mut waiting);
        waiting.into_iter().for_each(|(index, place)| self.arms[index].get().unregister(place));

        match (outcome, self.deadline.take().map(|deadline| *deadline)) {
            (Ok((index, waited)), _) => Ok(self.arms[index].get().finish(waited)),
            // The caller's own regions come before the deadline arm.
            (Err(_), Some((deadline, then))) if time::now() >= deadline => {
                checkpoint().map(|()| then())
            }
            (Err(cancelled), _) => Err(cancelled),
        }
    }

    /// Gives the first arm that is ready now, or else waits for one. The arms that it leaves among the
    /// waiters of their channels are in `waiting`.
    fn decide(
        &mut self,
        waiting: &mut SmallVec<[(usize, Place); 4]>,
    ) -> Result<Outcome, Cancelled> {
        let (mut conditions, mut on_channels) =
            (Conditions::default(), SmallVec::<[_; FEW]>::new());
        // A further arm in the same wait list could never win before the first, and each arm in the other
        // direction would have to skip it, which is quadratic. So among many, it is left out.
        let (mut lists, are_few) = (BTreeSet::new(), self.arms.len() <= FEW);
        for (index, arm) in self.arms.iter_mut().map(InlineArm::get).enumerate() {
            if let Some(condition) = arm.take_condition() {
                conditions.add(index, condition);
            } else if are_few || arm.list_id().is_none_or(|list| lists.insert(list)) {
                on_channels.push(index);
            }
        }
        let met = conditions.first_met();
        let is_before_met = |index: &usize| met.as_ref().is_none_or(|(met, _)| index < met);

        let choice = Arc::new(InnerMutex::new(Choice::Open));
        for index in on_channels.into_iter().take_while(is_before_met) {
            match self.arms[index].get().start(Claim::Arm { choice: Arc::clone(&choice), index }) {
                Some(place) => waiting.push((index, place)),
                None => return Ok((index, Ok(()))),
            }
        }
        let wait = || wait_for_winner(&choice, conditions, met);
        match self.deadline.as_deref() {
            Some((deadline, _)) => with_deadline(*deadline, wait),
            None => wait(),
        }
    }
}

/// An arm that a peer has committed has taken effect, so it comes before a condition that is `met`.
fn wait_for_winner(
    choice: &InnerMutex<Choice>,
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
            .field("deadline", &self.deadline.as_deref().map(|(deadline, _)| deadline))
            .finish()
    }
}
