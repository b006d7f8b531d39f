//! A worker's side of a virtual thread's life: its start, its turns, its wakes and its end.

use std::rc::Rc;

use super::Message;
use super::task::VirtualTask;
use crate::engine::base::atomic::Ordering::SeqCst;
use crate::engine::sys::SignalMask;
use crate::engine::task::State;
use crate::engine::worker::{Address, Fiber, Request, Worker};

/// The events that one poll may give: usually, and where short rounds pay.
const MANY_EVENTS: usize = 1024;
const FEW_EVENTS: usize = 32;

/// What has come of resuming a task.
pub(crate) enum Turn {
    /// It has made this request.
    Ended(Rc<Fiber>, Request),
    /// It is held back, or runs on another thread. It will be in the ready deque again.
    Postponed,
    /// It took so long that another thread has the worker now. The caller must not use the worker again.
    LostWorker,
}

impl Worker {
    pub(crate) fn start_virtual(&self, task: &Fiber, virtual_task: Box<VirtualTask>) {
        virtual_task.worker.set(self);
        // SAFETY: the task has not started.
        unsafe { task.virtual_thread.replace(Some(virtual_task)) };
    }

    /// For a task from the ready deque.
    #[inline]
    pub(crate) fn resume_virtual(&self, task: Rc<Fiber>) -> Turn {
        let it = task.as_virtual();
        if task.status.state() == State::Away {
            let request = self.take_back(&task);
            return self.finish_turn(task, request);
        } else if !it.thread.occupy(&task) || self.send_away(&task) {
            return Turn::Postponed;
        }
        self.begin_turn(&task);

        // An `Rc`'s count is the worker's, so this thread holds none while it may lose the worker.
        let (turn, fiber, gate) =
            (self.turn(), Rc::as_ptr(&task), &self.remote.virtual_threads.gate);
        it.gate_turn.set(Some(turn));
        self.virtual_threads.running.set(Some(task));
        gate.open(turn);
        // SAFETY: the table of tasks keeps the fiber until the worker has seen its task end.
        let fiber = unsafe { &*fiber };
        // SAFETY: the task is the occupant, and has no thread of its own, or it would have been sent there.
        let request = unsafe { fiber.run_virtual() };
        if !gate.close(turn) {
            SignalMask::FROM_OUTSIDE.install();
            fiber.come_back(request, true).post();
            return Turn::LostWorker;
        }
        super::of(&self.shared).install_idle_mask();
        self.finish_turn(self.virtual_threads.running.take().expect("it was set above"), request)
    }

    #[inline]
    fn finish_turn(&self, task: Rc<Fiber>, mut request: Request) -> Turn {
        let it = task.as_virtual();
        it.absence.has_blocked.set(false);
        let is_in_hook = it.is_in_hook.get();
        // A wait of withy's may allocate after it has left its waker or armed its socket, and a hook may
        // suspend it there. What was meant to end the wait may then have come and gone, so the task checks
        // again.
        if is_in_hook {
            it.was_interrupted.set(true);
        } else if request.is_wait() && it.was_interrupted.take() {
            task.woken.set(true);
            request = Request::Yield;
        }
        // If a wait in a panic hook has become a yield, no sibling may run during that either.
        let yields_in_panic_hook = request == Request::Yield && task.in_panic_hook.take();
        if !is_in_hook && !yields_in_panic_hook {
            it.thread.vacate().into_iter().for_each(|sibling| self.ready.push_back(sibling));
        }
        Turn::Ended(task, request)
    }

    /// Wakes or nudges one of this worker's tasks, for the worker at `sender`.
    #[inline(never)]
    pub(crate) fn wake_virtual(&self, task: Rc<Fiber>, is_nudge: bool, sender: Address) {
        let (it, state) = (task.as_virtual(), task.status.state());
        if state == State::Away {
            return it.absence.note_wake(is_nudge);
        }
        task.woken.update(|woken| woken || !is_nudge);
        if it.waker.get().0 != Some(sender) {
            it.waker.set((Some(sender), 0));
        }
        self.wake(task);
        if sender != self.tasks.address && state == State::Waiting {
            self.follow_waker();
        }
    }

    pub(crate) fn end_virtual(&self, task: &Fiber) {
        // SAFETY: the task has ended.
        let it = unsafe { task.virtual_thread.replace(None) }.expect("the caller has checked");
        self.erase_trail(&it);
    }

    pub(crate) fn answer_virtual(&self, message: Message) {
        match message {
            Message::CameBack { key, request, was_long } => {
                self.note_return(key, request, was_long)
            }
            Message::Spawned(task) => self.spawn_here(task),
            Message::Arrived(task) => self.receive(task),
            Message::FreeSlot(key) => self.free_slot(key),
            Message::RootHasNewMask(_receipt) => super::of(&self.shared).install_idle_mask(),
        }
    }

    /// How many events the next poll should give.
    ///
    /// Threaded code passes each request from thread to thread. In short rounds it is still in the cache
    /// by then, which saves `tiny_http` a sixth of its CPU. But a task that yields has a turn in every
    /// round, and would take most of the worker.
    #[inline]
    pub(crate) fn events_wanted(&self) -> usize {
        let is_threaded = self.shared.virtual_threads.is_some();
        if is_threaded && !self.pace.take_yield() { FEW_EVENTS } else { MANY_EVENTS }
    }

    /// For a worker with no task ready. Adopted threads may go on long after `run` has returned, and the
    /// workers that they do not need end meanwhile, all but the last. Says whether this one must.
    #[inline]
    pub(crate) fn retire_if_unneeded(&self) -> bool {
        let Some(threads) = &self.shared.virtual_threads else { return false };
        if !self.shared.shutdown.settled.is_set()
            || self.remote.counts.alive.get() > 0
            || self.virtual_threads.moves.forwards_wakes()
            || threads
                .workers_left
                .fetch_update(SeqCst, SeqCst, |n| (n > 1).then(|| n - 1))
                .is_err()
        {
            return false;
        }
        let has_retired =
            self.remote.placed.close_if_empty(|| self.remote.mailbox.close_if_empty());
        threads.workers_left.fetch_add(usize::from(!has_retired), SeqCst);
        if has_retired {
            self.pass_on_sentry_duty();
        }
        has_retired
    }
}
