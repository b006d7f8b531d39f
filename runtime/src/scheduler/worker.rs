//! A worker: the loop that runs tasks until the runtime is over.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::{Level, LevelFilter};

use super::chores::{Chores, Schedule};
use super::fiber::{Fiber, Request};
use super::fibers::Fibers;
use super::key::Key;
use super::message::{Message, Ring};
use super::pace::Pace;
use super::placed::Unstarted;
use super::placement;
use super::ready::{Ready, ReadyDeque};
use super::shared::{Remote, Shared};
use crate::base::{Mutex, earlier};
use crate::driver::{Driver, RemotePoller};
use crate::fiber::State;
use crate::sys::{Mapping, SignalStack, Timeout};
use crate::timer::Timers;
use crate::wake::Mail;

/// Virtual time waits this long at most for bytes in flight, whose peer may be another machine.
const LONGEST_FLIGHT: Duration = Duration::from_secs(2);

/// What a worker needs from the system, which may refuse. It is got before the worker's thread starts,
/// so that a refusal is an error of `run`.
pub(crate) struct Seat {
    pub(super) shared: Arc<Shared>,
    index: usize,
    poller: Arc<RemotePoller>,
    pub(super) signal_stack: Option<Mapping>,
}

impl Seat {
    pub(crate) fn new(shared: &Arc<Shared>, index: usize) -> io::Result<Self> {
        let poller =
            RemotePoller::new(Arc::new(Ring(shared.workers[index].mailbox.address)).into())?;
        Ok(Self { shared: shared.clone(), index, poller, signal_stack: Some(SignalStack::map()?) })
    }
}

/// One thread at a time uses it: in the loop, or in a task through `current`. It runs no code of a user's.
pub(super) struct Worker {
    pub(super) ready: ReadyDeque,
    /// The poller, with `recv_wait` and `send_wait`.
    pub(super) driver: Driver<Rc<Fiber>>,
    timers: Timers<Rc<Fiber>>,
    pub(super) fibers: Fibers,
    pub(super) pace: Pace,
    schedule: Schedule,
    /// Empty lists, which go back to the mailbox so that posting seldom allocates.
    spare_mail: Cell<Mail<Message>>,
    /// What other threads see of this worker, and of the runtime.
    pub(super) remote: Arc<Remote>,
    pub(super) shared: Arc<Shared>,
}

impl Worker {
    pub(super) fn run(&self) {
        let Driver { recv_wait, send_wait, .. } = &self.driver;
        loop {
            // A round: the tasks that are ready now. Those that they wake run in the next.
            let round = self.ready.len();
            for _ in 0..round {
                let Some(task) = self.next_ready() else { continue };
                match self.resume(&task) {
                    Request::Yield => self.ready.push_back(task),
                    Request::Recv(sock) => {
                        self.wait(task, |task| recv_wait.push(sock, self.turn(), task))
                    }
                    Request::Send(sock) => {
                        self.wait(task, |task| send_wait.push(sock, self.turn(), task))
                    }
                    Request::Any => self.wait(task, |task| self.wait_for_any(&task)),
                    Request::Park => self.wait(task, drop),
                    Request::End => self.end(task),
                }
            }
            // Sockets, timers and other threads wake tasks only here, between rounds.
            self.read_mail();
            if !self.ready.is_empty() && self.pace.is_due(round, self.has_waiters()) {
                self.look();
            }
            while self.ready.is_empty() {
                if self.shared.shutdown.is_over() {
                    return;
                }
                placement::while_idle(&self.shared, &self.remote, &self.ready, |steal_at| {
                    self.sleep(steal_at)
                });
            }
        }
    }

    pub(super) fn new(Seat { shared, index, poller, .. }: Seat) -> Self {
        let remote = shared.workers[index].clone();
        remote.mailbox.open(poller.clone().into());
        let (ready, pace, schedule, spare_mail) = Default::default();
        let fibers = Fibers::new(remote.roster.clone(), remote.mailbox.address);
        let (driver, timers) = (Driver::new(poller), Timers::new());
        Self { ready, driver, timers, fibers, pace, schedule, spare_mail, remote, shared }
    }

    /// A number that grows with each switch, and so orders the waits.
    #[inline]
    pub(super) fn turn(&self) -> u64 {
        self.remote.counts.switches.get()
    }

    // A task's life.

    #[inline]
    pub(super) fn spawn_here(&self, task: Unstarted) {
        self.remote.counts.alive.add(1);
        self.ready.push_local(task);
    }

    #[inline]
    fn next_ready(&self) -> Option<Rc<Fiber>> {
        let unstarted = match self.ready.pop_front()? {
            Ready::Started(task) => return Some(task),
            Ready::Local => self.ready.pop_local()?,
            Ready::Placed(number) => {
                let task = self.remote.placed.pop_if(|first, _| first == number)?;
                self.remote.counts.alive.add(1);
                task
            }
        };
        let task = self.fibers.start(unstarted);
        task.worker.set((&raw const *self).cast());
        self.remote.counts.stack_bytes.add(task.stack.len() as i64);
        if self.shared.shutdown.is_closing() {
            task.header().cancel_for_shutdown();
        }
        Some(task)
    }

    /// Runs `task` until it asks for something.
    #[inline]
    fn resume(&self, task: &Rc<Fiber>) -> Request {
        if log::max_level() == LevelFilter::Trace && task.status.state() == State::Woken {
            self.trace(task, None);
        }
        self.remote.counts.switches.add(1);
        let request = task.run();
        task.status.set_state(State::Ready);
        task.request.set((request, self.turn()));
        if log::max_level() == LevelFilter::Trace {
            self.trace(task, Some(request));
        }
        request
    }

    /// Makes `task` wait for its deadline, and for whatever `file` adds.
    #[inline]
    fn wait(&self, task: Rc<Fiber>, file: impl FnOnce(Rc<Fiber>)) {
        let deadline = task.deadline.get();
        task.status.begin_wait(deadline.is_some(), self.shared.clock.get());
        if let Some(deadline) = deadline {
            self.timers.set(&task, deadline, self.turn());
        }
        let exclusive = task.is_exclusive.get().then(|| task.clone());
        file(task);
        match exclusive {
            Some(task) => self.wait_only_for(&task),
            None => self.ready.prefetch(),
        }
    }

    fn wait_for_any(&self, task: &Rc<Fiber>) {
        for &(sock, direction) in task.socks.borrow().iter() {
            self.driver.wait_map(direction).push(sock, self.turn(), task.clone());
        }
    }

    /// Runs no other task until `task` is ready, or its `exclusive_for` has passed.
    #[cold]
    fn wait_only_for(&self, task: &Rc<Fiber>) {
        task.is_exclusive.set(false);
        let until = Instant::now() + task.exclusive_for.get();
        while !self.ready.move_to_front(task) && Instant::now() < until {
            let timer = self.timers.earliest().filter(|_| self.shared.virtual_now.is_none());
            self.wait_for_events(earlier(timer, Some(until)));
        }
    }

    /// Moves a task that waits to the back of the ready deque. Any other is left as it is.
    #[inline]
    fn wake(&self, task: Rc<Fiber>) {
        if task.status.state() != State::Waiting {
            return;
        }
        match task.request.get() {
            (Request::Recv(sock), turn) => self.driver.recv_wait.remove(sock, turn),
            (Request::Send(sock), turn) => self.driver.send_wait.remove(sock, turn),
            (Request::Any, turn) => task
                .socks
                .take()
                .into_iter()
                .for_each(|(sock, way)| self.driver.wait_map(way).remove(sock, turn)),
            _ => {}
        }
        if task.deadline.get().is_some() {
            task.timer.clear();
        }
        task.status.set_state(State::Woken);
        self.ready.push_back(task);
    }

    #[inline]
    pub(super) fn wake_key(&self, key: Key) {
        if let Some(task) = self.fibers.roster.get(key.with_nudge(false)) {
            if !key.is_nudge() {
                task.woken.set(true);
            }
            self.wake(task);
        }
    }

    #[inline]
    #[allow(unsafe_code)]
    fn end(&self, task: Rc<Fiber>) {
        self.timers.remove(&task);
        self.remote.counts.stack_bytes.add(-(task.stack.len() as i64));
        self.remote.counts.alive.add(-1);
        if task.thread_pointer.replace(0) != 0 {
            drop(task.block.take());
        }
        // SAFETY: the task has ended, and nothing else borrows a header across a switch.
        let header = unsafe { self.fibers.roster.vacate(&task) }.expect("the fiber had a task");
        // SAFETY: it has run.
        unsafe { header.body.finish(&header) };
        self.shared.release(task.hold.get());
        self.fibers.recycle(task);
    }

    #[cold]
    fn trace(&self, task: &Fiber, request: Option<Request>) {
        let what = match request {
            None => "wakes".to_owned(),
            Some(Request::Yield) => "yields".to_owned(),
            Some(Request::End) => "ends".to_owned(),
            Some(_) => format!("waits for {}", task.status.waiting()),
        };
        self.shared.log.log(Level::Trace, format_args!("{} {what}", task.header()));
    }

    // Between rounds.

    #[inline]
    fn read_mail(&self) {
        if self.remote.mailbox.take_ring() {
            self.answer_ring();
        }
    }

    fn answer_ring(&self) {
        if self.remote.placed.len() > 0 {
            self.ready.push_placed(&self.remote.placed);
        }
        let mut mail = self.remote.mailbox.take_mail(self.spare_mail.take());
        for message in mail.messages.drain(..) {
            match message {
                Message::Census(census) => {
                    _ = census.upgrade().map(|it| self.chores().take_census(&it))
                }
                Message::FreeStacks(_done) => self.fibers.free_stacks(),
            }
        }
        mail.wakes.drain(..).for_each(|key| self.wake_key(Key(key)));
        mail.wakes.shrink_to(1024);
        self.spare_mail.set(mail);
        self.driver.wake_closed(|task| self.wake(task));
        if self.shared.shutdown.is_closing() {
            self.chores().begin_closing();
        }
    }

    #[inline]
    pub(super) fn chores(&self) -> Chores<'_> {
        let Self { schedule, fibers, ready, remote, shared, .. } = self;
        Chores { schedule, fibers, ready, remote, shared }
    }

    #[inline]
    fn has_waiters(&self) -> bool {
        self.driver.has_waiters() || self.timers.len() > 0
    }

    /// With more tasks ready: wakes those whose socket or timer has come, without sleeping.
    fn look(&self) {
        self.pace.note_look();
        self.shared.clock.tick_unless_watchdog_does();
        self.poll_now();
        self.fire_timers();
        placement::steal(&self.shared, &self.remote, &self.ready);
        self.chores().run();
        self.publish();
    }

    /// With no task ready: sleeps until there may be one, or until `deadline`.
    #[inline]
    fn sleep(&self, deadline: Option<Instant>) {
        let deadline = earlier(deadline, self.chores().run());
        let next_timer = match &self.shared.virtual_now {
            None => self.timers.earliest(),
            Some(now) => {
                self.skip_ahead(now);
                None
            }
        };
        self.publish();
        if self.ready.is_empty() && !self.shared.shutdown.is_over() {
            self.wait_for_events(earlier(deadline, next_timer));
        } else if self.shared.virtual_now.is_none() {
            // A worker that steals task after task never has a round that leaves any ready.
            self.poll_now();
            self.fire_timers();
        }
        self.shared.clock.tick_unless_watchdog_does();
        self.pace.note_sleep();
    }

    #[inline]
    fn wait_for_events(&self, deadline: Option<Instant>) {
        if self.remote.mailbox.try_sleep() {
            self.driver.poll(deadline.map_or(Timeout::Never, Timeout::At));
            self.remote.mailbox.end_sleep();
            self.shared.clock.unpark_watchdog();
            self.dispatch();
        } else {
            self.poll_now();
        }
        self.read_mail();
        self.fire_timers();
    }

    /// Says whether there were any events.
    fn poll_now(&self) -> bool {
        self.driver.has_waiters() && (self.driver.poll(Timeout::Zero), self.dispatch()).1
    }

    #[inline]
    fn dispatch(&self) -> bool {
        self.remote.counts.polls.add(1);
        self.driver.dispatch(|task| self.wake(task))
    }

    #[inline]
    fn fire_timers(&self) {
        if self.timers.len() > 0 {
            self.timers.expire(self.shared.now(), |task| self.wake(task));
        }
    }

    /// Jumps virtual time to the next timer, unless something else can still happen now.
    #[cold]
    fn skip_ahead(&self, now: &Mutex<Instant>) {
        // A job wakes its waiter before it stops counting, so this comes before the mail.
        if self.shared.outside_work() > 0 {
            self.poll_now();
            return self.fire_timers();
        }
        let began = Instant::now();
        loop {
            let may_arrive = self.driver.has_waiters()
                && self.timers.len() > 0
                && began.elapsed() < LONGEST_FLIGHT;
            let is_in_flight = may_arrive && self.driver.has_bytes_in_flight();
            while self.poll_now() && self.ready.is_empty() {}
            self.read_mail();
            if !is_in_flight || !self.ready.is_empty() {
                break;
            }
            self.wait_for_events(Some(Instant::now() + Duration::from_millis(1)));
        }
        while self.ready.is_empty()
            && let Some(deadline) = self.timers.earliest_wanted()
        {
            let later = deadline.max(*now.lock());
            *now.lock() = later;
            self.fire_timers();
        }
    }

    /// Brings the counts that `Handle::metrics` reads up to date.
    #[inline]
    pub(super) fn publish(&self) {
        let counts = &self.remote.counts;
        counts.ready.set(self.ready.len() as u64);
        counts.recv_wait.set(self.driver.recv_wait.len() as u64);
        counts.send_wait.set(self.driver.send_wait.len() as u64);
        counts.timers.set(self.timers.len() as u64);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.remote.mailbox.close();
    }
}
