//! The blocks that are ready for use. All the runtimes of a process share them.
//!
//! Making or freeing a block costs as much as a thread, and waits for the kernel. So a real thread, the
//! *keeper*, does both. It keeps a few blocks ahead of need, and frees those that have lain unused for a
//! second. It ends when the last `Pool` handle has gone, which every block in use holds.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use withy_runtime::{channel, internal};

use super::courier::Courier;
use super::ghost::{self, Ghost};
use super::process::Process;
use crate::mode;

/// How many blocks the keeper makes or frees at a time. It makes more when fewer are ready.
const BATCH: usize = 16;
/// How many stay ready however long they are unused.
const KEPT: usize = 4 * BATCH;
const IDLE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    process: &'static Process,
    shared: Arc<Shared>,
    _courier: Courier,
}

struct Shared {
    /// Taken only while unpatched, since a worker's loop takes it too.
    state: Mutex<State>,
    /// The keeper waits on this.
    work: Condvar,
}

#[derive(Default)]
struct State {
    /// The one that was used last is at the back.
    ready: VecDeque<Ghost>,
    /// The shortest that `ready` has been since the keeper last looked for idle blocks.
    fewest_ready: usize,
    /// Spawners that found none ready.
    orders: VecDeque<channel::Sender<io::Result<Ghost>>>,
    to_sweep: Vec<Ghost>,
    to_free: Vec<Ghost>,
    keeper: Keeper,
    is_closed: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Keeper {
    #[default]
    Busy,
    /// Until the time comes to look for idle blocks.
    Waiting,
    /// Until it is called.
    Asleep,
}

impl Pool {
    /// The process's pool, which this starts if nobody is using one.
    pub(super) fn get(process: &'static Process) -> io::Result<Arc<Self>> {
        static LATEST: Mutex<Weak<Pool>> = Mutex::new(Weak::new());
        let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        // After a fork, it may be the parent's.
        if let Some(pool) = latest.upgrade().filter(|pool| ptr::eq(pool.process, process)) {
            return Ok(pool);
        }
        Self::start(process).inspect(|pool| *latest = Arc::downgrade(pool))
    }

    fn start(process: &'static Process) -> io::Result<Arc<Self>> {
        let shared = Arc::new(Shared { state: Mutex::default(), work: Condvar::new() });
        let pool =
            Arc::new(Self { process, shared: shared.clone(), _courier: Courier::start(process)? });
        thread::Builder::new()
            .name("withy-blocks".to_owned())
            .spawn(move || shared.keep(process))?;
        Ok(pool)
    }

    /// Gives a block with fresh thread-locals. It may wait, and no cancel ends that.
    pub(super) fn take(&self) -> io::Result<Ghost> {
        loop {
            let mut ghost = match self.change(State::take_ready) {
                Some(ghost) => ghost,
                None => self.order()?,
            };
            // SAFETY: `put_back` lets only swept blocks that nobody is on become ready.
            if unsafe { ghost.refresh() } {
                return Ok(ghost);
            }
            self.change(|state| state.to_free.push(ghost));
        }
    }

    /// Takes a block back. It never suspends the caller.
    ///
    /// # Safety
    ///
    /// Nobody is on the block. If anyone was, it has been noted as used.
    pub(super) unsafe fn put_back(&self, ghost: Ghost) {
        self.change(|state| match ghost.needs_sweep() {
            true => state.to_sweep.push(ghost),
            false => state.ready.push_back(ghost),
        });
    }

    fn order(&self) -> io::Result<Ghost> {
        let _time_stands_still = internal::hold_virtual_time();
        let (sender, delivery) = channel::bounded(1);
        self.change(|state| state.orders.push_back(sender));
        withy_runtime::shield(|| delivery.recv()).expect("the keeper answers every order")
    }

    /// Changes the state, and calls the keeper if that has made work for it.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        mode::unpatched(|| {
            let mut state = self.shared.lock();
            let result = change(&mut state);
            let is_needed = match state.keeper {
                Keeper::Busy => false,
                Keeper::Waiting => state.has_work(),
                Keeper::Asleep => state.has_work() || state.ready.len() > KEPT,
            };
            if is_needed {
                state.keeper = Keeper::Busy;
                drop(state);
                self.shared.work.notify_one();
            }
            result
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.change(|state| state.is_closed = true);
    }
}

impl State {
    fn take_ready(&mut self) -> Option<Ghost> {
        let ghost = self.ready.pop_back();
        self.fewest_ready = self.fewest_ready.min(self.ready.len());
        ghost
    }

    fn has_work(&self) -> bool {
        self.is_closed
            || self.ready.len() < BATCH
            || !(self.orders.is_empty() && self.to_sweep.is_empty() && self.to_free.is_empty())
    }

    fn batch_to_free(&mut self) -> Vec<Ghost> {
        self.to_free.split_off(self.to_free.len().saturating_sub(BATCH))
    }

    /// Gives up the blocks that nobody has needed since the last call.
    fn drop_idle(&mut self) {
        let idle = self.fewest_ready.min(self.ready.len()).saturating_sub(KEPT);
        self.to_free.extend(self.ready.drain(..idle));
        self.fewest_ready = self.ready.len();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The keeper's loop. Each turn does one short job, the most urgent, without the lock.
    fn keep(&self, process: &Process) {
        ghost::block_signals();
        let mut next_look = Instant::now() + IDLE_TIME;
        // Once the system has refused a thread, the keeper tries again only for an order, or after a rest.
        let mut was_refused = false;
        loop {
            let mut state = self.lock();
            if state.is_closed {
                let State { ready, to_free, .. } = &mut *state;
                to_free.extend(ready.drain(..));
            }
            if Instant::now() >= next_look {
                state.drop_idle();
                next_look = Instant::now() + IDLE_TIME;
            }
            let wants_more = state.ready.len() < BATCH && !was_refused && !state.is_closed;

            if !state.ready.is_empty()
                && let Some(order) = state.orders.pop_front()
            {
                let ghost = state.take_ready().expect("one is ready");
                drop(state);
                let _always_awaited = order.send(Ok(ghost));
            } else if let Some(mut ghost) = state.to_sweep.pop() {
                drop(state);
                // SAFETY: nobody is on a block that was put back, and this is a real thread.
                unsafe { ghost.sweep() };
                self.lock().ready.push_back(ghost);
            } else if !state.orders.is_empty() || wants_more {
                // As many are freed as are made, or blocks that cannot be used again would pile up.
                let stale = state.batch_to_free();
                drop(state);
                was_refused = !self.make_batch(process);
                self.free_batch(process, stale);
            } else if !state.to_free.is_empty() && !was_refused {
                let batch = state.batch_to_free();
                drop(state);
                was_refused = !self.free_batch(process, batch);
            } else if state.is_closed && state.to_free.is_empty() {
                return;
            } else {
                self.rest(state, next_look);
                was_refused = false;
            }
        }
    }

    /// Gives false if the system has refused a thread, and some are left for later.
    fn free_batch(&self, process: &Process, batch: Vec<Ghost>) -> bool {
        let left = ghost::free(process, batch);
        let are_all_free = left.is_empty();
        self.lock().to_free.extend(left);
        are_all_free
    }

    /// Makes more blocks ready, or else fails the oldest order and gives false.
    fn make_batch(&self, process: &Process) -> bool {
        let error = match ghost::make(process, BATCH) {
            Ok(ghosts) => {
                let mut state = self.lock();
                ghosts.into_iter().for_each(|ghost| state.ready.push_front(ghost));
                return true;
            }
            Err(error) => error,
        };
        let order = self.lock().orders.pop_front();
        if let Some(order) = order {
            let message = format!(
                "cannot make the thread-locals of a virtual thread, which takes memory and, for a \
                 moment, a kernel thread (see `ulimit -u`): {error}"
            );
            let _always_awaited = order.send(Err(io::Error::new(error.kind(), message)));
        }
        false
    }

    fn rest(&self, mut state: MutexGuard<'_, State>, next_look: Instant) {
        let mut state = if state.ready.len() > KEPT || !state.to_free.is_empty() {
            state.keeper = Keeper::Waiting;
            let time = next_look.saturating_duration_since(Instant::now());
            self.work.wait_timeout(state, time).unwrap_or_else(PoisonError::into_inner).0
        } else {
            state.keeper = Keeper::Asleep;
            self.work.wait(state).unwrap_or_else(PoisonError::into_inner)
        };
        state.keeper = Keeper::Busy;
    }
}
