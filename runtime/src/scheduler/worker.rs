//! A worker: one thread that runs tasks until the runtime ends.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

use log::{LevelFilter, trace};

use super::chores::Chores;
use super::fiber::{Fiber, Request};
use super::gather::Pace;
use super::overflow::SignalStack;
use super::placement::Unstarted;
use super::poller::Poller;
use super::roster::RosterOwner;
use super::sockets::{Armed, WaitMap};
use super::spares::Spares;
use super::status::{DIAGNOSTICS, State};
use super::team::{Member, Team};
use super::timers::Timers;
use super::wake::Key;
use crate::primitives::without_unwinding;
use crate::stack::Mapping;

/// A place in the ready deque.
pub(super) enum Ready {
    Started(Rc<Fiber>),
    /// The first of `Worker::unstarted`.
    Unstarted,
    /// The task with this number in the member's queue, unless another worker has stolen it.
    Placed(u64),
}

/// Only the worker's own thread touches this, from the loop or from a task. No borrow is held across
/// a switch, a log call or a user's code.
pub(crate) struct Worker {
    pub(super) ready: RefCell<VecDeque<Ready>>,
    pub(super) recv_wait: WaitMap,
    pub(super) send_wait: WaitMap,
    pub(super) timers: Timers,
    pub(super) poller: RefCell<Poller>,
    pub(super) armed: RefCell<Vec<Armed>>,
    pub(super) fibers: RosterOwner,
    /// New tasks that must run here.
    pub(super) unstarted: RefCell<VecDeque<Unstarted>>,
    /// How many of the tasks ever placed here have been given a place in `ready`.
    pub(super) announced: Cell<u64>,
    pub(super) spares: Spares,
    pub(super) pace: Pace,
    pub(super) chores: Chores,
    pub(super) virtual_now: Option<Cell<Instant>>,
    /// Whether a suspended task is in mid-unwind, which makes `panicking()` true for all the others.
    tainted: Cell<bool>,
    /// That task.
    culprit: Cell<Option<Key>>,
    /// What other threads see of this worker.
    pub(crate) member: Arc<Member>,
    pub(crate) team: Arc<Team>,
    _signal_stack: SignalStack,
}

impl Worker {
    /// Runs tasks until the runtime closes and the last of them has ended.
    pub(crate) fn run(&self) {
        self.enter(|| without_unwinding(|| self.run_rounds()));
    }

    fn run_rounds(&self) {
        loop {
            // A round: the tasks that are ready now. Those that they wake run in the next.
            let round = self.ready.borrow().len();
            for _ in 0..round {
                let Some(task) = self.next_ready() else { continue };
                match self.resume(&task) {
                    Request::Yield => self.ready.borrow_mut().push_back(Ready::Started(task)),
                    Request::Recv(sock) => {
                        self.recv_wait.file(sock, self.turn(), task);
                        self.prefetch();
                    }
                    Request::Send(sock) => self.send_wait.file(sock, self.turn(), task),
                    Request::Park => {}
                    Request::End => self.end(task),
                }
            }
            // Sockets, timers and other threads wake tasks only here, between rounds.
            self.read_mail();
            if !self.ready.borrow().is_empty() {
                self.glance(round);
            }
            // From here on only `sleep` reads the mail, so that it knows when the worker gets busy.
            while self.ready.borrow().is_empty() {
                if self.try_retire() {
                    return;
                }
                self.sleep();
            }
        }
    }

    #[inline(always)]
    fn next_ready(&self) -> Option<Rc<Fiber>> {
        let next = self.ready.borrow_mut().pop_front()?;
        let unstarted = match next {
            Ready::Started(task) => return Some(task),
            Ready::Unstarted => self.unstarted.borrow_mut().pop_front()?,
            Ready::Placed(number) => self.claim(number)?,
        };
        Some(self.start(unstarted))
    }

    /// Runs `task` until it asks for something.
    #[inline(always)]
    fn resume(&self, task: &Fiber) -> Request {
        if log::max_level() == LevelFilter::Trace && task.status.state() == State::Woken {
            trace_wake(task);
        }
        self.member.switches.add(1);
        let request = task.resume();
        if thread::panicking() != self.tainted.get() {
            self.tainted.set(thread::panicking());
            self.culprit.set(thread::panicking().then_some(task.key()));
        }
        if log::max_level() == LevelFilter::Trace {
            trace_suspend(task, request);
        }
        request
    }

    /// Puts a task that waits at the back of the ready deque. Any other is left as it is.
    #[inline(always)]
    pub(super) fn wake(&self, task: Rc<Fiber>) {
        if task.status.state() == State::Waiting {
            task.status.set_state(State::Woken);
            self.ready.borrow_mut().push_back(Ready::Started(task));
        }
    }

    /// Makes the worker that is `team`'s member number `index`, for this thread.
    pub(crate) fn new(team: Arc<Team>, index: usize, kit: Kit) -> Self {
        let (member, Kit { poller, signal_stack }) = (team.members[index].clone(), kit);
        member.mailbox.open(poller.registry().clone());
        Self {
            ready: RefCell::default(),
            recv_wait: WaitMap::default(),
            send_wait: WaitMap::default(),
            timers: Timers::default(),
            poller: RefCell::new(poller),
            armed: RefCell::default(),
            fibers: RosterOwner::new(member.roster.clone()),
            unstarted: RefCell::default(),
            announced: Cell::new(0),
            spares: Spares::default(),
            pace: Pace::default(),
            chores: Chores::default(),
            virtual_now: team.virtual_time.then(|| Cell::new(Instant::now())),
            tainted: Cell::new(thread::panicking()),
            culprit: Cell::new(None),
            member,
            team,
            _signal_stack: SignalStack::install(signal_stack),
        }
    }

    /// A number that grows with each switch, and so orders the waits.
    #[inline]
    pub(crate) fn turn(&self) -> u64 {
        self.member.switches.get()
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.virtual_now.as_ref().map_or_else(Instant::now, Cell::get)
    }

    /// Whether `task`, which is running, is unwinding. std counts panics by thread.
    #[inline]
    pub(crate) fn is_unwinding(&self, task: &Fiber) -> bool {
        thread::panicking() && (!self.tainted.get() || self.culprit.get() == Some(task.key()))
    }

    /// Whether a switch now would be the first in mid-unwind. After that one, the culprit must be free
    /// to yield: its own panic may be over, and the one that it still sees be a neighbour's.
    #[inline]
    pub(super) fn would_be_tainted(&self) -> bool {
        thread::panicking() && !self.tainted.get()
    }

    /// Notes that `task`, which is running, has caught its panic.
    pub(super) fn caught_panic(&self, task: &Fiber) {
        if self.culprit.get() == Some(task.key()) {
            self.tainted.set(thread::panicking());
            self.culprit.set(None);
        }
    }

    /// The tasks that have started here and not ended.
    pub(crate) fn started(&self) -> Vec<Rc<Fiber>> {
        self.fibers.all()
    }

    /// Brings the counts that `Handle::metrics` reads up to date.
    #[inline]
    pub(crate) fn publish(&self) {
        if DIAGNOSTICS {
            self.member.ready.set(self.ready.borrow().len() as u64);
            self.member.recv_wait.set(self.recv_wait.len() as u64);
            self.member.send_wait.set(self.send_wait.len() as u64);
            self.member.timers.set(self.timers.len() as u64);
        }
    }
}

/// What a worker needs from the system, which may refuse. It is got before the worker's thread starts,
/// so that a refusal is an error of `run`.
pub(crate) struct Kit {
    poller: Poller,
    signal_stack: Mapping,
}

impl Kit {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { poller: Poller::new()?, signal_stack: SignalStack::map()? })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.member.mailbox.close();
    }
}

#[cold]
fn trace_wake(task: &Fiber) {
    trace!("{} wakes", task.header());
}

#[cold]
fn trace_suspend(task: &Fiber, request: Request) {
    match request {
        Request::Yield => trace!("{} yields", task.header()),
        Request::End => trace!("{} ends", task.header()),
        _ => trace!("{} waits for {}", task.header(), task.status.waiting()),
    }
}
