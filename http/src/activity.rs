//! What one connection is doing, which decides the timeout that applies to it.
//!
//! hyper does not tell, so it is worked out from what hyper holds and asks for. Only the connection's own
//! task touches any of this.

use std::cell::Cell;
use std::rc::Rc;

/// What a connection waits for. With several requests, the first phase here that fits one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// For a handler, to give a response or more of its body.
    Working,
    /// The same, after the input has ended: see `Activity::admit_end`.
    Deserted,
    /// For the client, to take more of a response.
    Sending,
    /// For the client, to send the rest of an HTTP/1 request's head.
    Head,
    /// For the client, to begin a request.
    Idle,
}

#[derive(Default)]
pub(crate) struct Activity {
    /// The connection speaks HTTP/2, where input need not be a request.
    multiplexed: Cell<bool>,
    /// How many `InFlight`s there are.
    in_flight: Cell<usize>,
    /// How many `Working`s there are.
    working: Cell<usize>,
    /// The last write or flush found no room.
    write_blocked: Cell<bool>,
    /// Input has come while no request was in flight.
    head_begun: Cell<bool>,
    /// Something has happened, since this was last taken, that starts the timeout anew.
    progressed: Cell<bool>,
    /// The input has ended, so the client has most likely left.
    input_ended: Cell<bool>,
    /// hyper has asked for input and has not been told of its end: see `admit_end`.
    end_withheld: Cell<bool>,
}

impl Activity {
    pub(crate) fn phase(&self) -> Phase {
        if self.working.get() > 0 {
            if self.input_ended.get() { Phase::Deserted } else { Phase::Working }
        } else if self.in_flight.get() > 0 || self.write_blocked.get() {
            Phase::Sending
        } else if self.head_begun.get() {
            Phase::Head
        } else {
            Phase::Idle
        }
    }

    pub(crate) fn set_multiplexed(&self) {
        self.multiplexed.set(true);
        self.head_begun.set(false);
    }

    pub(crate) fn note_input(&self) {
        if !self.multiplexed.get() && self.in_flight.get() == 0 && !self.head_begun.replace(true) {
            self.note_progress();
        }
    }

    pub(crate) fn note_write(&self, blocked: bool) {
        self.write_blocked.set(blocked);
    }

    pub(crate) fn note_progress(&self) {
        self.progressed.set(true);
    }

    pub(crate) fn take_progress(&self) -> bool {
        self.progressed.take()
    }

    /// Notes the end of the input, and says whether hyper may hear of it yet.
    ///
    /// hyper would drop an HTTP/1 request in flight. But a client such as `nc` shuts down its sending
    /// side and still reads, and cannot be told from one that has left. So the request goes on for as
    /// long as its handler is prompt.
    pub(crate) fn admit_end(&self) -> bool {
        if !self.input_ended.replace(true) {
            self.note_progress();
        }
        self.end_withheld.set(!self.multiplexed.get() && self.in_flight.get() > 0);
        !self.end_withheld.get()
    }

    /// Whether hyper should be polled again, to hear of an end that was withheld.
    pub(crate) fn release_end(&self) -> bool {
        self.in_flight.get() == 0 && self.end_withheld.take()
    }
}

/// A request is in flight for as long as one of these lives: until its response's last byte is written.
pub(crate) struct InFlight(Rc<Activity>);

impl InFlight {
    pub(crate) fn new(activity: &Rc<Activity>) -> Self {
        activity.head_begun.set(false);
        activity.in_flight.update(|count| count + 1);
        Self(activity.clone())
    }

    pub(crate) fn activity(&self) -> &Rc<Activity> {
        &self.0
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.update(|count| count - 1);
        self.0.note_progress();
    }
}

/// hyper waits for a handler for as long as this lives.
pub(crate) struct Working(Rc<Activity>);

impl Working {
    pub(crate) fn new(activity: &Rc<Activity>) -> Self {
        activity.working.update(|count| count + 1);
        Self(activity.clone())
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        self.0.working.update(|count| count - 1);
        self.0.note_progress();
    }
}
