//! A worker: the loop that runs tasks until the runtime is over.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::chores::Chores;
use super::fiber::{Fiber, Request};
use super::mail::{Message, open_mailbox};
use super::pace::Pace;
use super::quick_joins::QuickJoins;
use super::ready::{Ready, ReadyDeque};
use super::shared::{Remote, Shared};
use super::stacks::Stacks;
use super::task_table::TaskTableOwner;
use super::timers::Timers;
use crate::engine::base::earlier;
use crate::engine::batch::{self, Batch};
use crate::engine::driver::Driver;
use crate::engine::sys::Timeout;
use crate::engine::task::State;
use crate::engine::virtual_threads::{self, Turn};
use crate::engine::wake::Mail;

/// One thread at a time uses a worker: in the loop, or in a task through `current`. Its methods run
/// no code of a user's, except by resuming a task.
pub(crate) struct Worker {
    pub(crate) ready: ReadyDeque,
    /// The poller, with `recv_wait` and `send_wait`.
    pub(crate) driver: Driver<Rc<Fiber>>,
    pub(crate) timers: Timers<Rc<Fiber>>,
    /// Every started task, whatever it waits for. A waker names its task by its slot here.
    pub(crate) tasks: TaskTableOwner,
    /// How many more tasks get a turn in this round.
    pub(crate) turns_left: Cell<usize>,
    pub(crate) pace: Pace,
    pub(super) stacks: Stacks,
    pub(super) quick_joins: QuickJoins,
    pub(super) chores: Chores,
    /// Empty lists, which go back to the mailbox so that posting seldom allocates.
    pub(super) spare_mail: Cell<Mail<Message>>,
    /// What other threads see of this worker, and of the runtime.
    pub(crate) remote: Arc<Remote>,
    pub(crate) shared: Arc<Shared>,
    // The options. Each has its methods in its own folder.
    pub(crate) batch: Batch<Rc<Fiber>>,
    pub(crate) virtual_threads: virtual_threads::PerWorker,
}

impl Worker {
    /// Returns when the runtime is over, or when another thread has taken the worker over.
    pub(super) fn run(&self) {
        let Driver { recv_wait, send_wait, .. } = &self.driver;
        loop {
            // A round gives one turn to each task that is ready now. Those that they wake run in the next.
            let turns = self.begin_round();
            while self.take_turn_of_round() {
                let Some(task) = self.next_ready() else { continue };
                let (task, request) = if task.is_virtual() {
                    match self.resume_virtual(task) {
                        Turn::Ended(task, request) => (task, request),
                        Turn::Postponed => continue,
                        Turn::LostWorker => return,
                    }
                } else {
                    self.begin_turn(&task);
                    let request = task.run();
                    (task, request)
                };
                self.end_turn(&task, request);
                let turn = self.turn();
                match request {
                    Request::Yield => self.requeue(task),
                    Request::Recv(sock) => self.wait(task, |task| recv_wait.push(sock, turn, task)),
                    Request::Send(sock) => self.wait(task, |task| send_wait.push(sock, turn, task)),
                    Request::Any => self.wait(task, |task| self.wait_for_any(&task)),
                    Request::Park => self.wait(task, |_only_its_waker_and_timer| ()),
                    Request::Batch => self.add_to_batch(task),
                    Request::End => self.end(task),
                }
            }
            // Other threads, sockets and timers wake tasks here, between rounds.
            self.read_mail();
            if !self.ready.is_empty() && self.pace.is_poll_due(turns, self.has_waiters()) {
                self.poll_while_busy();
            }
            while self.ready.is_empty() {
                if self.shared.shutdown.is_over() || self.retire_if_unneeded() {
                    return;
                }
                self.idle();
            }
        }
    }

    pub(super) fn new(shared: &Arc<Shared>, index: usize) -> io::Result<Self> {
        let remote = shared.workers[index].clone();
        Ok(Self {
            ready: ReadyDeque::default(),
            driver: Driver::new(open_mailbox(&remote.mailbox)?),
            timers: Timers::new(),
            tasks: TaskTableOwner::new(remote.tasks.clone(), remote.mailbox.address),
            turns_left: Cell::new(0),
            pace: Pace::default(),
            stacks: Stacks::default(),
            quick_joins: QuickJoins::default(),
            chores: Chores::default(),
            spare_mail: Cell::default(),
            remote,
            shared: shared.clone(),
            batch: batch::start(shared),
            virtual_threads: Default::default(),
        })
    }

    /// The number of the present turn. It grows with each, and so keeps waiters in order.
    #[inline]
    pub(crate) fn turn(&self) -> u64 {
        self.remote.counts.switches.get()
    }

    #[inline]
    fn begin_round(&self) -> usize {
        self.remote.load.note_busy(self.turn());
        self.turns_left.set(self.ready.len());
        self.ready.len()
    }

    /// Uses up one of the round's turns. Gives false if none is left.
    #[inline]
    fn take_turn_of_round(&self) -> bool {
        self.submit_batch_if_due();
        self.turns_left.get().checked_sub(1).map(|left| self.turns_left.set(left)).is_some()
    }

    /// Takes the first task from the ready deque, and starts it if it is new. Gives `None` if there is
    /// none, or if another worker has stolen it.
    #[inline]
    fn next_ready(&self) -> Option<Rc<Fiber>> {
        let new = match self.ready.pop_front()? {
            Ready::Started(task) => return Some(task),
            Ready::Local => self.ready.pop_local()?,
            Ready::Placed(number) => self.take_placed(number)?,
        };
        let task = self.start(new);
        if self.shared.shutdown.is_closing() {
            task.header().cancel_for_shutdown();
        }
        Some(task)
    }

    #[inline(always)]
    pub(crate) fn begin_turn(&self, task: &Fiber) {
        self.shared.log.trace_turn(&task.status, None);
        // If a socket has woken this task, sockets have probably woken the next ones too.
        if let (Request::Recv(_) | Request::Send(_), _) = task.request.get() {
            self.ready.prefetch_after_socket();
        }
        self.record_start_of_turn(task);
        self.remote.counts.switches.add(1);
        task.status.set_state(State::Running);
    }

    #[inline]
    fn end_turn(&self, task: &Fiber, request: Request) {
        self.record_end_of_turn(task, Some(request));
        task.status.set_state(State::Ready);
        task.request.set((request, self.turn()));
        self.shared.log.trace_turn(&task.status, Some(request.verb()));
    }

    #[inline(always)]
    fn requeue(&self, task: Rc<Fiber>) {
        self.pace.note_yield();
        self.ready.prefetch_after_yield();
        self.ready.push_back(task);
    }

    /// Makes `task` wait for its waker and its deadline. `enter` puts it in the wait maps, if it has sockets.
    #[inline]
    fn wait(&self, task: Rc<Fiber>, enter: impl FnOnce(Rc<Fiber>)) {
        let deadline = task.deadline.get();
        task.status.begin_wait(deadline.is_some(), self.shared.clock.get());
        if let Some(deadline) = deadline {
            self.timers.set(&task, deadline, self.turn());
        }
        let in_panic_hook = task.in_panic_hook.is_set().then(|| task.clone());
        enter(task);
        if let Some(task) = in_panic_hook {
            self.wait_only_for(&task);
        }
    }

    fn wait_for_any(&self, task: &Rc<Fiber>) {
        for &(sock, direction) in task.socks.borrow().iter() {
            self.driver.wait_map(direction).push(sock, self.turn(), task.clone());
        }
    }

    /// Moves a task that waits to the back of the ready deque. Any other is left as it is.
    #[inline(always)]
    pub(crate) fn wake(&self, task: Rc<Fiber>) {
        if task.status.state() != State::Waiting {
            return;
        }
        match task.request.get() {
            (Request::Recv(sock), turn) => self.driver.recv_wait.remove(sock, turn),
            (Request::Send(sock), turn) => self.driver.send_wait.remove(sock, turn),
            (Request::Any, turn) => {
                for (sock, direction) in task.socks.take() {
                    self.driver.wait_map(direction).remove(sock, turn);
                }
            }
            _ => {}
        }
        if task.deadline.get().is_some() {
            task.timer.clear();
        }
        task.status.set_state(State::Woken);
        self.record_wake(&task);
        self.ready.push_back(task);
    }

    #[inline(always)]
    #[allow(unsafe_code)]
    fn end(&self, task: Rc<Fiber>) {
        self.timers.remove(&task);
        self.remote.counts.count_task(&task.stack, -1);
        if task.is_virtual() {
            self.end_virtual(&task);
        }
        // SAFETY: the task has ended, and nothing else borrows a header across a switch.
        let header = unsafe { self.tasks.vacate(&task) }.expect("the fiber had a task");
        // SAFETY: the task has run.
        unsafe { header.body.finish(&header) };
        self.shared.release(task.hold.get());
        self.recycle(task);
    }

    // Between rounds.

    #[inline]
    fn has_waiters(&self) -> bool {
        self.driver.has_waiters() || self.timers.len() > 0
    }

    /// With more tasks ready: wakes those whose socket or timer has come, without sleeping.
    fn poll_while_busy(&self) {
        self.pace.note_poll();
        self.remote.load.note_poll(self.turn());
        self.shared.clock.tick_unless_watchdog_does();
        self.poll_now();
        self.fire_timers();
        self.steal();
        self.shed_to_idle_worker();
        self.do_chores();
        self.publish_counts();
    }

    /// With no task ready: sleeps until there may be one.
    ///
    /// The way from a task's wait through here and back is inlined, since the kernel leaves the CPU's
    /// caches and predictions cold. That saves nearly 2% where each request follows a sleep.
    #[inline(always)]
    fn idle(&self) {
        let steal_at = self.become_idle();
        self.remote.load.note_idle(self.turn());
        let deadline = earlier(steal_at, self.do_chores());
        self.skip_virtual_time();
        self.publish_counts();
        self.virtual_threads.note_idle();
        if !self.ready.is_empty() || self.shared.shutdown.is_over() {
            // There is work after all, such as a stolen task. A worker that steals one after another
            // would never poll, unless it did so here.
            if self.shared.virtual_clock.is_none() {
                self.poll_now();
                self.fire_timers();
            }
            self.note_idle_poll();
        } else if self.spin_for_mail() {
            // The poller has not been asked, so this counts as a round and not as a sleep.
            self.read_mail();
            if self.pace.is_poll_due(1, self.has_waiters()) {
                self.poll_while_busy();
            }
        } else {
            self.sleep(deadline);
            self.note_idle_poll();
        }
        self.become_busy(steal_at.is_some());
    }

    /// Spins for a moment if mail is likely, and says whether any came.
    #[inline(always)]
    fn spin_for_mail(&self) -> bool {
        self.shared.may_spin && self.pace.spin_until(|| self.remote.mailbox.is_notified())
    }

    #[inline(always)]
    fn note_idle_poll(&self) {
        self.shared.clock.tick_unless_watchdog_does();
        self.pace.note_sleep();
    }

    /// Sleeps in the poller until a socket, a timer, mail or `deadline` comes, and wakes the tasks concerned.
    #[inline(always)]
    pub(crate) fn sleep(&self, deadline: Option<Instant>) {
        if self.remote.mailbox.try_sleep() {
            let timer = self.timers.earliest().filter(|_| self.shared.virtual_clock.is_none());
            let timeout = earlier(deadline, timer).map_or(Timeout::Never, Timeout::At);
            self.driver.poll(timeout, self.events_wanted());
            self.remote.mailbox.end_sleep();
            self.shared.clock.unpark_watchdog();
            self.wake_for_events();
        } else {
            self.poll_now();
        }
        self.pace.expect_mail(self.remote.mailbox.is_notified());
        self.read_mail();
        self.fire_timers();
    }

    /// Wakes the tasks whose sockets are ready now, and says whether there were any events.
    pub(crate) fn poll_now(&self) -> bool {
        if !self.driver.has_waiters() {
            return false;
        }
        self.driver.poll(Timeout::Zero, self.events_wanted());
        self.wake_for_events()
    }

    #[inline(always)]
    fn wake_for_events(&self) -> bool {
        self.remote.counts.polls.add(1);
        self.driver.dispatch(
            #[inline(always)]
            |task| self.wake(task),
        )
    }

    #[inline(always)]
    pub(crate) fn fire_timers(&self) {
        if self.timers.len() > 0 {
            self.timers.expire(self.shared.now(), |task| {
                task.status.note_timeout();
                self.wake(task);
            });
        }
    }
}
