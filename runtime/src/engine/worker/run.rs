//! A worker: the loop that runs tasks until the runtime is over.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::{Level, LevelFilter};

use super::chores::{Chores, Schedule};
use super::fiber::{Fiber, Parcel, Request};
use super::fibers::Fibers;
use super::key::Key;
use super::left_behind::LeftBehind;
use super::mail::{Message, Ring, mailbox};
use super::moving::{Mover, Moves};
use super::pace::Pace;
use super::placed::Unstarted;
use super::placement;
use super::quick_joins::QuickJoins;
use super::ready::{Ready, ReadyDeque};
use super::round::Round;
use super::shared::{Remote, Shared};
use crate::engine::base::{Mutex, earlier};
use crate::engine::driver::{Driver, RemotePoller};
use crate::engine::sys::Timeout;
use crate::engine::task::State;
use crate::engine::wake::Mail;
use crate::engine::worker::timers::Timers;

/// Virtual time waits this long at most for bytes in flight, whose peer may be another machine.
const LONGEST_FLIGHT: Duration = Duration::from_secs(2);

/// The worker has gone on without this thread, on which a task has just made this request.
struct WasLeftBehind(Request);

/// One thread at a time uses it: in the loop, or in a task through `current`. It runs no code of a user's.
pub(super) struct Worker {
    pub(super) ready: ReadyDeque,
    /// The poller, with `recv_wait` and `send_wait`.
    pub(super) driver: Driver<Rc<Fiber>>,
    pub(super) round: Round,
    timers: Timers<Rc<Fiber>>,
    pub(super) fibers: Fibers,
    pub(super) pace: Pace,
    pub(super) quick_joins: QuickJoins,
    schedule: Schedule,
    left_behind: LeftBehind,
    moves: Moves,
    /// The last virtual thread that it resumed.
    running: Cell<Option<Key>>,
    /// Empty lists, which go back to the mailbox so that posting seldom allocates.
    spare_mail: Cell<Mail<Message>>,
    /// What other threads see of this worker, and of the runtime.
    pub(super) remote: Arc<Remote>,
    pub(super) shared: Arc<Shared>,
}

impl Worker {
    /// Returns when the runtime is over, or when another thread has taken the worker over.
    pub(super) fn run(&self) {
        let Driver { recv_wait, send_wait, .. } = &self.driver;
        loop {
            self.remote.load.note_busy(self.turn());
            // A round: the tasks that are ready now. Those that they wake run in the next.
            let round = self.round.begin(&self.ready);
            while self.round.take_turn(&self.ready, &self.remote, &self.shared) {
                let Some(task) = self.next_ready() else { continue };
                let request = match self.resume(&task) {
                    Ok(request) => request,
                    Err(WasLeftBehind(request)) => return self.send_back(task, request),
                };
                match request {
                    Request::Yield => {
                        self.pace.note_yield();
                        self.ready.prefetch_after_yield();
                        self.ready.push_back(task);
                    }
                    Request::YieldToChild => self.round.extend(self.ready.push_behind_child(task)),
                    Request::Recv(sock) => {
                        self.wait(task, |task| recv_wait.push(sock, self.turn(), task))
                    }
                    Request::Send(sock) => {
                        self.wait(task, |task| send_wait.push(sock, self.turn(), task))
                    }
                    Request::Any => self.wait(task, |task| self.wait_for_any(&task)),
                    Request::Transfer => self.round.hold(task),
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
                placement::while_idle(
                    &self.shared,
                    &self.remote,
                    &self.ready,
                    #[inline(always)]
                    |steal_at| self.sleep(steal_at),
                );
            }
        }
    }

    pub(super) fn new(shared: &Arc<Shared>, index: usize) -> io::Result<Self> {
        let remote = shared.workers[index].clone();
        let poller = RemotePoller::new(Arc::new(Ring(remote.mailbox.address)).into())?;
        remote.mailbox.open(poller.clone().into());
        Ok(Self {
            ready: ReadyDeque::default(),
            driver: Driver::new(poller),
            round: Round::new(shared),
            timers: Timers::new(),
            fibers: Fibers::new(remote.roster.clone(), remote.mailbox.address),
            pace: Pace::default(),
            quick_joins: QuickJoins::default(),
            schedule: Schedule::default(),
            left_behind: LeftBehind::default(),
            moves: Moves::default(),
            running: Cell::new(None),
            spare_mail: Cell::default(),
            remote,
            shared: shared.clone(),
        })
    }

    /// A number that grows with each switch, and so orders the waits.
    #[inline]
    pub(super) fn turn(&self) -> u64 {
        self.remote.counts.switches.get()
    }

    // A task's life.

    #[inline(always)]
    pub(super) fn spawn_here(&self, task: Unstarted) {
        self.remote.counts.alive.add(1);
        self.ready.push_local(task);
    }

    #[inline]
    fn next_ready(&self) -> Option<Rc<Fiber>> {
        let unstarted = match self.ready.pop_front()? {
            Ready::Started(task) => return self.left_behind.admit(task),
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
        self.left_behind.admit(task)
    }

    /// Runs `task` until it asks for something.
    #[inline]
    fn resume(&self, task: &Rc<Fiber>) -> Result<Request, WasLeftBehind> {
        if log::max_level() == LevelFilter::Trace && task.status.state() == State::Woken {
            self.trace(task, None);
        }
        if let (Request::Recv(_) | Request::Send(_), _) = task.request.get() {
            self.ready.prefetch();
        }
        self.remote.counts.switches.add(1);
        task.status.set_state(State::Running);
        let request = if task.is_virtual() { self.run_with_gate_open(task)? } else { task.run() };
        task.status.set_state(State::Ready);
        task.request.set((request, self.turn()));
        if log::max_level() == LevelFilter::Trace {
            self.trace(task, Some(request));
        }
        Ok(request)
    }

    fn run_with_gate_open(&self, task: &Rc<Fiber>) -> Result<Request, WasLeftBehind> {
        let turn = self.turn();
        task.turn.set(turn);
        self.running.set(Some(task.key.get()));
        self.remote.gate.open(turn);
        let request = task.run();
        if self.remote.gate.close(turn) { Ok(request) } else { Err(WasLeftBehind(request)) }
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
        if let Some(task) = exclusive {
            self.wait_only_for(&task);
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
        self.round.dissolve_batch(&self.ready);
        let until = Instant::now() + task.exclusive_for.get();
        while !self.ready.move_to_front(task) {
            if Instant::now() >= until {
                return;
            }
            let timer = self.timers.earliest().filter(|_| self.shared.virtual_now.is_none());
            self.wait_for_events(earlier(timer, Some(until)));
        }
        // It goes on in this round, since a task that is stolen between rounds goes first.
        self.round.extend(1);
    }

    /// Moves a task that waits to the back of the ready deque. Any other is left as it is.
    #[inline(always)]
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

    /// Wakes the task with this key, on whichever worker it is.
    #[inline(always)]
    pub(super) fn wake_key(&self, key: Key) {
        if key.address() == self.fibers.address {
            self.wake_slot(key)
        } else {
            self.wake_elsewhere(key)
        }
    }

    #[inline(never)]
    fn wake_elsewhere(&self, key: Key) {
        match self.moves.key_here(key) {
            Some(key) => self.wake_slot(key),
            None => mailbox(key.address()).post_wake(key.with_address(self.fibers.address).0),
        }
    }

    /// Wakes one of this worker's tasks. The address in `wake` is that of the worker which asks.
    #[inline]
    fn wake_slot(&self, wake: Key) {
        let key = wake.with_address(self.fibers.address);
        let Some(task) = self.fibers.roster.get(key.with_nudge(false)) else {
            return self.moves.forward(key);
        };
        if task.is_virtual() {
            return self.wake_virtual(task, wake);
        }
        task.woken.update(|woken| woken || !key.is_nudge());
        self.wake(task);
    }

    #[inline(never)]
    fn wake_virtual(&self, task: Rc<Fiber>, wake: Key) {
        let state = task.status.state();
        // It may be reading its `woken` now, and is woken anyway when it comes back.
        if state == State::LeftBehind {
            return;
        }
        task.woken.update(|woken| woken || !wake.is_nudge());
        if task.waker.get().0 != wake.address() {
            task.waker.set((wake.address(), 0));
        }
        self.wake(task);
        if wake.address() != self.fibers.address && state == State::Waiting {
            self.mover().follow();
        }
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn end(&self, task: Rc<Fiber>) {
        self.timers.remove(&task);
        self.remote.counts.count_task(&task.stack, -1);
        if task.thread_pointer.replace(0) != 0 {
            drop(task.block.take());
            self.moves.erase_trail(&task);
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
            Some(Request::Yield | Request::YieldToChild) => "yields".to_owned(),
            Some(Request::Transfer) => "adds a call to the batch".to_owned(),
            Some(Request::End) => "ends".to_owned(),
            Some(_) => format!("waits for {}", task.status.waiting()),
        };
        self.shared.log.log(Level::Trace, format_args!("{} {what}", task.header()));
    }

    // Hand-off and moving.

    /// For the thread that has just taken the worker over from a running task.
    pub(super) fn leave_task_behind(&self) {
        let task = self.running.get().and_then(|key| self.fibers.roster.get(key));
        let task = task.expect("the gate is open only while a virtual thread runs");
        task.status.set_state(State::LeftBehind);
        self.left_behind.add(&task, self.shared.begin_outside_work());
        self.remote.counts.left_behind.add(1);
        self.pace.look_soon();
        let line = format_args!("{} is left behind by worker {}", task.header(), self.remote.index);
        self.shared.log.log(Level::Debug, line);
    }

    /// For the thread that was left behind. Of the worker, it may use only `remote`.
    #[cold]
    #[allow(unsafe_code)]
    fn send_back(&self, task: Rc<Fiber>, request: Request) {
        // SAFETY: only a virtual thread is left behind, and this is its own worker's mailbox.
        let task = unsafe { Parcel::new(task) };
        self.remote.mailbox.post(Message::CameBack { task, has_ended: request == Request::End });
    }

    /// The task has missed its wakes meanwhile. So its wait ends at once, and it looks again.
    fn take_back(&self, task: Rc<Fiber>, has_ended: bool) {
        let held_back = self.left_behind.remove(&task);
        self.remote.counts.left_behind.add(-1);
        self.remote.counts.come_back.add(1);
        task.is_exclusive.set(false);
        task.status.set_state(State::Ready);
        if has_ended {
            self.end(task)
        } else {
            self.welcome(task)
        }
        held_back.into_iter().for_each(|task| self.ready.push_back(task));
    }

    /// Makes a task that came in the mail ready, as if its waker had been woken.
    fn welcome(&self, task: Rc<Fiber>) {
        task.worker.set((&raw const *self).cast());
        task.woken.set(true);
        task.status.set_state(State::Woken);
        self.ready.push_back(task);
    }

    #[inline]
    fn mover(&self) -> Mover<'_> {
        let Self { moves, fibers, timers, ready, remote, shared, .. } = self;
        Mover { moves, fibers, timers, ready, remote, shared }
    }

    // Between rounds.

    #[inline(always)]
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
                Message::CameBack { task, has_ended } => self.take_back(task.open(), has_ended),
                Message::Spawned(task) => self.spawn_here(task),
                Message::Used(sock) => self.driver.note_used(sock),
                Message::Arrived(task) => self.welcome(self.mover().receive(task.open())),
                Message::FreeSlot(key) => self.mover().free_slot(key),
            }
        }
        mail.wakes.drain(..).for_each(|key| self.wake_slot(Key(key)));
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
        self.remote.load.note_look(self.turn());
        self.shared.clock.tick_unless_watchdog_does();
        self.poll_now();
        self.fire_timers();
        placement::steal(&self.shared, &self.remote, &self.ready);
        if self.shared.new_block.is_some() {
            self.mover().shed();
        }
        self.chores().run();
        self.publish();
    }

    /// With no task ready: sleeps until there may be one, or until `deadline`.
    ///
    /// The way from a task's wait through this and back is inlined, since the kernel leaves the CPU's
    /// caches and predictions cold. That saves nearly 2% where each request follows a sleep.
    #[inline(always)]
    fn sleep(&self, deadline: Option<Instant>) {
        self.remote.load.note_idle(self.turn());
        let deadline = earlier(deadline, self.chores().run());
        let next_timer = match &self.shared.virtual_now {
            None => self.timers.earliest(),
            Some(now) => {
                self.skip_ahead(now);
                None
            }
        };
        self.publish();
        self.moves.note_sleep();
        if self.ready.is_empty() && !self.shared.shutdown.is_over() {
            if self.shared.may_spin && self.pace.spin_until(|| self.remote.mailbox.is_rung()) {
                // The poller has not been asked, so this counts as a round and not as a sleep.
                self.read_mail();
                if self.pace.is_due(1, self.has_waiters()) {
                    self.look();
                }
                return;
            }
            self.wait_for_events(earlier(deadline, next_timer));
        } else if self.shared.virtual_now.is_none() {
            // A worker that steals task after task never has a round that leaves any ready.
            self.poll_now();
            self.fire_timers();
        }
        self.shared.clock.tick_unless_watchdog_does();
        self.pace.note_sleep();
    }

    #[inline(always)]
    fn wait_for_events(&self, deadline: Option<Instant>) {
        if self.remote.mailbox.try_sleep() {
            self.poll(deadline.map_or(Timeout::Never, Timeout::At));
            self.remote.mailbox.end_sleep();
            self.shared.clock.unpark_watchdog();
            self.dispatch();
        } else {
            self.poll_now();
        }
        self.pace.expect_mail(self.remote.mailbox.is_rung());
        self.read_mail();
        self.fire_timers();
    }

    #[inline(always)]
    fn poll(&self, timeout: Timeout) {
        self.driver.poll(timeout, self.pace.events_wanted(self.shared.new_block.is_some()));
    }

    /// Says whether there were any events.
    fn poll_now(&self) -> bool {
        self.driver.has_waiters() && (self.poll(Timeout::Zero), self.dispatch()).1
    }

    #[inline(always)]
    fn dispatch(&self) -> bool {
        self.remote.counts.polls.add(1);
        self.driver.dispatch(
            #[inline(always)]
            |task| self.wake(task),
        )
    }

    #[inline(always)]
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
