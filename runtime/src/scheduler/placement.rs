//! Which worker a new task runs on.
//!
//! A task goes to the worker with the fewest. If it has not started there after `PATIENCE`, another
//! worker steals it. Stealing at once would undo the placing, and a task that has started stays.
//!
//! A worker that sleeps with no such task in sight *dozes*. Whoever places a task on a worker that is
//! awake rouses one dozer to keep an eye on it. The dozer says that it dozes and then looks for tasks;
//! the placer adds the task and then looks for dozers; so one of them sees the other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::gather::earlier;
use super::header::{Header, Runnable};
use super::team::{Member, Team};
use super::worker::{Ready, Worker};
use crate::primitives::atomic::Ordering::{Relaxed, SeqCst};
use crate::primitives::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use crate::primitives::{Mutex, lock};
use crate::stack::Stack;

const PATIENCE: Duration = Duration::from_millis(2);

/// A task that has not run yet, with a stack in reserve.
pub(crate) struct Unstarted {
    pub(crate) task: Runnable,
    pub(crate) stack: Stack,
}

/// The `Send` tasks that wait to start on one worker.
#[derive(Default)]
pub(crate) struct Placed {
    queue: Mutex<Queue>,
    len: AtomicUsize,
    dozing: AtomicBool,
    /// One more than the worker's switches when it was last robbed. Until it switches, it is stuck.
    robbed_at: AtomicU64,
}

#[derive(Default)]
struct Queue {
    /// With the time from which each may be stolen.
    tasks: VecDeque<(Unstarted, Instant)>,
    /// The number of the first. Tasks are numbered as they come.
    first: u64,
    closed: bool,
}

impl Placed {
    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(super) fn push(&self, task: Unstarted) -> Result<(), Unstarted> {
        let mut queue = lock(&self.queue);
        if queue.closed {
            return Err(task);
        }
        queue.tasks.push_back((task, Instant::now() + PATIENCE));
        self.len.store(queue.tasks.len(), Relaxed);
        Ok(())
    }

    /// Takes the first task if `wanted` says so, given its number and when it may be stolen.
    fn pop_if(&self, wanted: impl FnOnce(u64, Instant) -> bool) -> Option<Unstarted> {
        let mut queue = lock(&self.queue);
        let number = queue.first;
        let (task, _) = queue.tasks.pop_front_if(|(_, overdue)| wanted(number, *overdue))?;
        queue.first += 1;
        self.len.store(queue.tasks.len(), Relaxed);
        Some(task)
    }

    /// Says that this worker dozes. It looks for tasks next.
    pub(super) fn begin_dozing(&self) {
        self.dozing.store(true, Relaxed);
        fence(SeqCst);
    }

    /// After adding a task: ends the doze of one of `workers`, and gives its index.
    pub(super) fn claim_dozer<'a>(workers: impl IntoIterator<Item = &'a Self>) -> Option<usize> {
        fence(SeqCst);
        let claim = |dozing: &AtomicBool| dozing.load(Relaxed) && dozing.swap(false, Relaxed);
        workers.into_iter().position(|worker| claim(&worker.dozing))
    }

    pub(super) fn close_if_empty(&self) -> bool {
        let mut queue = lock(&self.queue);
        queue.closed = queue.tasks.is_empty();
        queue.closed
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.queue).closed
    }

    pub(super) fn shrink(&self) {
        lock(&self.queue).tasks.shrink_to_fit();
    }

    pub(crate) fn headers(&self) -> Vec<Arc<Header>> {
        lock(&self.queue).tasks.iter().map(|(new, _)| new.task.header().clone()).collect()
    }
}

impl Member {
    /// Orders workers from the best place for a task to the worst.
    fn burden(&self) -> (bool, u64) {
        let stuck = self.placed.robbed_at.load(Relaxed) == self.switches.get() + 1;
        (stuck && !self.mailbox.is_asleep(), self.alive.get() + self.placed.len() as u64)
    }
}

impl Team {
    /// Places a task from outside the runtime. It comes back if the runtime has ended.
    pub(crate) fn place(&self, task: Unstarted) -> Result<(), Unstarted> {
        let first = &self.members[0];
        self.place_on(self.least_burdened(first), task).or_else(|task| self.place_on(first, task))
    }

    fn least_burdened<'a>(&'a self, preferred: &'a Member) -> &'a Member {
        let others = self.members.iter().filter(|member| member.index != preferred.index);
        let all = [preferred].into_iter().chain(others.map(|member| &**member));
        all.min_by_key(|member| member.burden()).unwrap_or(preferred)
    }

    fn place_on(&self, member: &Member, task: Unstarted) -> Result<(), Unstarted> {
        member.placed.push(task)?;
        // A worker that this wakes starts with it.
        if !member.mailbox.ring() {
            self.rouse_dozer();
        }
        Ok(())
    }

    pub(super) fn rouse_dozer(&self) {
        if let Some(dozer) = Placed::claim_dozer(self.members.iter().map(|member| &member.placed)) {
            self.members[dozer].mailbox.ring();
        }
    }
}

impl Worker {
    #[inline(always)]
    pub(crate) fn spawn_here(&self, task: Unstarted) {
        self.member.alive.add(1);
        self.unstarted.borrow_mut().push_back(task);
        self.ready.borrow_mut().push_back(Ready::Unstarted);
    }

    #[inline(always)]
    pub(crate) fn spawn_anywhere(&self, task: Unstarted) {
        if self.is_alone() { self.spawn_here(task) } else { self.place(task) }
    }

    #[inline]
    fn is_alone(&self) -> bool {
        self.team.members.len() == 1
    }

    #[inline(never)]
    fn place(&self, task: Unstarted) {
        let member = self.team.least_burdened(&self.member);
        match self.team.place_on(member, task) {
            // It takes its place in the deque now, to keep its order with `spawn_local`.
            Ok(()) if member.index == self.member.index => self.announce_placed(),
            Ok(()) => {}
            Err(task) => self.spawn_here(task),
        }
    }

    /// Gives the tasks that were placed here their places in the ready deque.
    pub(super) fn announce_placed(&self) {
        let queue = lock(&self.member.placed.queue);
        let end = queue.first + queue.tasks.len() as u64;
        let new = self.announced.replace(end).max(queue.first)..end;
        self.ready.borrow_mut().extend(new.map(Ready::Placed));
    }

    #[inline(never)]
    pub(super) fn claim(&self, number: u64) -> Option<Unstarted> {
        let task = self.member.placed.pop_if(|first, _| first == number)?;
        self.member.alive.add(1);
        Some(task)
    }

    /// Takes one task that is overdue on another worker. Failing that, says when one will be.
    pub(super) fn steal(&self) -> Option<Instant> {
        if self.is_alone() || self.member.placed.len() > 0 {
            return None;
        }
        let mut next = None;
        for victim in self.team.members.iter().filter(|member| member.placed.len() > 0) {
            let stolen = victim.placed.pop_if(|_, overdue| {
                next = earlier(next, Some(overdue));
                overdue <= Instant::now()
            });
            if let Some(task) = stolen {
                victim.placed.robbed_at.store(victim.switches.get() + 1, Relaxed);
                self.member.steals.add(1);
                self.spawn_here(task);
                break;
            }
        }
        next
    }

    /// Before sleeping: steals, or says when to wake and try again.
    #[inline]
    pub(super) fn doze(&self) -> Option<Instant> {
        if self.is_alone() {
            return None;
        }
        self.member.placed.begin_dozing();
        let next = self.steal();
        // With a task of its own on the way it has not looked, and may still owe a watch.
        if next.is_some() || self.member.placed.len() > 0 {
            self.member.placed.dozing.store(false, Relaxed);
        }
        next
    }

    /// After sleeping. A worker that was to keep an eye on a task, and now has work, passes that on.
    #[inline]
    pub(super) fn end_doze(&self) {
        if self.is_alone() {
            return;
        }
        let was_watching = !self.member.placed.dozing.swap(false, SeqCst);
        let waits =
            |other: &Arc<Member>| other.index != self.member.index && other.placed.len() > 0;
        let starts_now = match self.ready.borrow().front() {
            None => return,
            Some(first) => usize::from(matches!(first, Ready::Placed(_))),
        };
        // Whoever placed a task here meanwhile roused nobody, or only this worker.
        let left_waiting = self.member.placed.len() > starts_now;
        if left_waiting || was_watching && self.team.members.iter().any(waits) {
            self.team.rouse_dozer();
        }
    }

    pub(crate) fn unstarted_headers(&self) -> Vec<Arc<Header>> {
        self.unstarted.borrow().iter().map(|new| new.task.header().clone()).collect()
    }
}
