//! Polls one connection's protocol, under the timeout of its phase, and winds it down when the server
//! drains or the client has been idle for too long.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use withy_runtime::future::{Sleep, sleep_until};
use withy_runtime::{CancelToken, Cancelled, block_on, time};

use crate::activity::{Activity, Phase};
use crate::limits::Limits;

/// How long an HTTP/2 client with no requests gets to acknowledge a GOAWAY.
const FAREWELL: Duration = Duration::from_secs(1);

/// How long a handler may keep a client waiting whose input has ended, before that counts as gone.
const GRACE: Duration = Duration::from_millis(100);

/// Why a protocol was given up before its end.
pub(crate) enum Stop {
    TimedOut(Phase),
    Cancelled,
}

impl From<Cancelled> for Stop {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}

pub(crate) struct Supervisor<'a> {
    activity: &'a Activity,
    limits: &'a Limits,
    draining: &'a CancelToken,
    /// The phase in which the protocol was told to wind down.
    wound_down: Option<Phase>,
    last_progress: Instant,
    /// Set for the deadline or before it. Progress does not move it, so a request costs no timer.
    alarm: Option<(Instant, Sleep)>,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(
        activity: &'a Activity,
        limits: &'a Limits,
        draining: &'a CancelToken,
    ) -> Self {
        Self {
            activity,
            limits,
            draining,
            wound_down: None,
            last_progress: time::now(),
            alarm: None,
        }
    }

    /// Whether the connection was told to end while the client had nothing under way.
    pub(crate) fn ended_idle(&self) -> bool {
        self.wound_down == Some(Phase::Idle)
    }

    /// Polls `protocol` to its end. Its second argument is true once: it must then take no new requests.
    pub(crate) fn run<T>(
        &mut self,
        mut protocol: impl FnMut(&mut Context<'_>, bool) -> Poll<T>,
    ) -> Result<T, Stop> {
        let draining = self.draining;
        let mut run = |drain| {
            // An alarm wakes only the `block_on` that has polled it.
            self.alarm = None;
            block_on(poll_fn(|context| self.poll(context, &mut protocol, drain)))
        };
        draining.run(|| run(false)).or_else(|_| run(true))?
    }

    fn poll<T>(
        &mut self,
        context: &mut Context<'_>,
        protocol: &mut impl FnMut(&mut Context<'_>, bool) -> Poll<T>,
        drain: bool,
    ) -> Poll<Result<T, Stop>> {
        let mut wind_down = false;
        loop {
            if let Poll::Ready(output) = protocol(context, std::mem::take(&mut wind_down)) {
                return Poll::Ready(Ok(output));
            } else if self.activity.release_end() {
                continue;
            }
            let (phase, is_open) = (self.activity.phase(), self.wound_down.is_none());
            // A request whose head has begun to come is in flight, but hyper would drop it.
            if !(drain && is_open && phase != Phase::Head) {
                ready!(self.poll_timeout(context, phase));
                if !(is_open && phase == Phase::Idle) {
                    return Poll::Ready(Err(Stop::TimedOut(phase)));
                }
            }
            (self.wound_down, wind_down) = (Some(phase), true);
            self.activity.note_progress();
        }
    }

    fn poll_timeout(&mut self, context: &mut Context<'_>, phase: Phase) -> Poll<()> {
        let limit = match phase {
            Phase::Working => return Poll::Pending,
            Phase::Deserted => GRACE,
            Phase::Head => self.limits.head_timeout,
            Phase::Idle if self.wound_down.is_some() => FAREWELL,
            Phase::Idle | Phase::Sending => self.limits.idle_timeout,
        };
        let now = time::now();
        if self.activity.take_progress() {
            self.last_progress = now;
        }
        let Some(deadline) = self.last_progress.checked_add(limit) else { return Poll::Pending };
        if self.alarm.as_ref().is_some_and(|(set_for, _)| now < *set_for && *set_for <= deadline) {
            return Poll::Pending;
        }
        let (_, alarm) = self.alarm.insert((deadline, sleep_until(deadline)));
        Pin::new(alarm).poll(context)
    }
}
