//! Threads that are started on demand: the blocking pool, and the spares that take over a stuck worker.
//!
//! A job goes to the thread that has been idle for the shortest time. So under a light load the others
//! stay idle, and end.
//!
//! A job may start another and wait for it. If all threads did so, nobody would be left to run those. So
//! when one of the pool's own threads has to queue a job, it gets a *helper*: one thread past the maximum,
//! which runs the jobs that this thread has queued, and no others.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, mem};

use slab::Slab;

use crate::engine::base::{
    LeanArc, Mutex, MutexGuard, Spin, per_thread, thread, without_unwinding,
};
use crate::engine::sys::SignalMask;
use crate::engine::task::Header;
use crate::engine::wake::{Latch, Parker, Reason};

/// How many jobs may wait for a thread before those who add more are asked to wait too.
const QUEUE_BOUND: usize = 1024;
/// A thread above the minimum ends when it has had no job for this long.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub(crate) trait Job: Send + 'static {
    const THREAD_NAME: &str;
    /// Whether it may wait for a busy thread when the system refuses a new one.
    const CAN_WAIT: bool;

    fn header(&self) -> Option<&LeanArc<Header>> {
        None
    }

    fn run(self);
}

pub(crate) struct Pool<J> {
    min: usize,
    max: usize,
    may_spin: bool,
    /// If set, a thread has this signal mask during a job, and takes no signal while it has none.
    mask_of_jobs: OnceLock<Arc<AtomicU64>>,
    state: Mutex<State<J>>,
}

struct Queued<J> {
    job: J,
    /// There if the job came when the queue was at its bound. It is set once the job is within that.
    admitted: Option<Arc<Latch>>,
    /// The thread that queued it, if that is the pool's own.
    parent: Option<thread::ThreadId>,
}

struct State<J> {
    queue: VecDeque<Queued<J>>,
    running: Slab<Option<LeanArc<Header>>>,
    /// The place in `running` of the job that started last.
    latest: usize,
    threads: HashMap<thread::ThreadId, thread::JoinHandle<()>>,
    /// The threads that have a helper.
    helped: HashSet<thread::ThreadId>,
    /// The parkers of the threads that wait for a job. They are numbered in the order of their coming.
    idle: BTreeMap<u64, Arc<Parker>>,
    last_idler: u64,
    /// The last thread to end for want of work. It joins the one before it.
    leaving: Option<thread::JoinHandle<()>>,
    closed: bool,
}

per_thread! {
    /// The address of the pool that this thread belongs to, or 0.
    static POOL: Cell<usize> = Cell::new(0);
}

impl<J: Job> Pool<J> {
    pub(crate) fn new((min, max): (usize, usize), may_spin: bool) -> Arc<Self> {
        let state = Mutex::new(State {
            queue: VecDeque::new(),
            running: Slab::new(),
            latest: 0,
            threads: HashMap::new(),
            helped: HashSet::new(),
            idle: BTreeMap::new(),
            last_idler: 0,
            leaving: None,
            closed: false,
        });
        Arc::new(Self { min, max, may_spin, mask_of_jobs: OnceLock::new(), state })
    }

    pub(crate) fn set_mask_of_jobs(&self, mask: Arc<AtomicU64>) {
        self.mask_of_jobs.get_or_init(|| mask);
    }

    pub(crate) fn start_minimum(self: &Arc<Self>) -> io::Result<()> {
        (0..self.min).try_for_each(|_| self.add_thread(&mut self.state.lock(), None))
    }

    pub(crate) fn has_this_thread(self: &Arc<Self>) -> bool {
        POOL.with(Cell::get) == Arc::as_ptr(self).addr()
    }

    /// How many threads it has, and how many jobs wait for one.
    pub(crate) fn size(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.threads.len(), state.queue.len())
    }

    /// The jobs that are running or queued.
    pub(crate) fn headers(&self) -> Vec<LeanArc<Header>> {
        let state = self.state.lock();
        let queued = state.queue.iter().map(|it| it.job.header());
        state
            .running
            .iter()
            .map(|(_, header)| header.as_ref())
            .chain(queued)
            .flatten()
            .cloned()
            .collect()
    }

    /// Runs the jobs that are left, and joins every thread.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        mem::take(&mut state.idle).into_values().for_each(|parker| parker.nudge());
        let threads = mem::take(&mut state.threads).into_values().chain(state.leaving.take());
        drop(state);
        threads.for_each(|thread| drop(thread.join()));
    }

    /// Queues `job`. If that is past the bound, gives a latch that is set when it no longer is.
    pub(crate) fn submit(self: &Arc<Self>, job: J) -> Result<Option<Arc<Latch>>, (J, io::Error)> {
        let parent = self.has_this_thread().then(|| thread::current().id());
        let mut state = self.state.lock();
        // A job wakes its waiter before its thread is back, and the waiter may come with the next at once.
        // That thread is about to check the queue, so waking another would only cost time.
        let latest = state.running.get(state.latest).and_then(Option::as_ref);
        let is_coming_back = latest.is_some_and(|job| job.finished.is_set());
        // A helper may end instead.
        if state.queue.is_empty() && is_coming_back && state.helped.is_empty() {
            state.queue.push_back(Queued { job, admitted: None, parent });
            return Ok(None);
        }
        let (threads, wanted) = (state.threads.len(), state.running.len() + state.queue.len() + 1);
        // With some threads, a refusal only means that the job waits its turn.
        if threads < wanted.min(self.max)
            && let Err(error) = self.add_thread(&mut state, None)
            && (threads == 0 || !J::CAN_WAIT)
        {
            return Err((job, error));
        }
        if let Some(parent) = parent.filter(|it| !state.helped.contains(it))
            && state.threads.len() < wanted + state.helped.len()
            && self.add_thread(&mut state, Some(parent)).is_ok()
        {
            state.helped.insert(parent);
        }
        let within_bound = (state.queue.len() >= QUEUE_BOUND).then(Arc::<Latch>::default);
        state.queue.push_back(Queued { job, admitted: within_bound.clone(), parent });
        let idle = state.idle.pop_last();
        // The woken thread may take this core at once, and must not find the lock held.
        drop(state);
        idle.inspect(|(_, parker)| parker.nudge());
        Ok(within_bound)
    }

    /// With `helps`, the new thread begins as that one's helper.
    fn add_thread(
        self: &Arc<Self>,
        state: &mut State<J>,
        helps: Option<thread::ThreadId>,
    ) -> io::Result<()> {
        let (pool, builder) =
            (self.clone(), thread::Builder::new().name(J::THREAD_NAME.to_owned()));
        let thread = builder.spawn(move || pool.serve(helps)).map_err(|error| {
            let kind =
                if J::CAN_WAIT { "a thread for the blocking pool" } else { "a spare thread" };
            let message = format!("cannot start {kind}: {error}; see `ulimit -u` and `ulimit -v`");
            io::Error::new(error.kind(), message)
        })?;
        state.threads.insert(thread.thread().id(), thread);
        Ok(())
    }

    fn serve(self: Arc<Self>, helps: Option<thread::ThreadId>) {
        self.block_signals();
        POOL.with(|pool| pool.set(Arc::as_ptr(&self).addr()));
        let (parker, spin) = (Arc::<Parker>::default(), Spin::default());
        let mut state = self.state.lock();
        if let Some(parent) = helps {
            while let Some(place) = state.queue.iter().position(|it| it.parent == helps) {
                state = self.run_job(state, place);
            }
            state.helped.remove(&parent);
            // If other threads have ended meanwhile, the queue may be counting on this one.
            if state.threads.len() > self.max + state.helped.len() {
                return Self::leave(state);
            }
        }
        loop {
            if !state.queue.is_empty() {
                state = self.run_job(state, 0);
                continue;
            }
            if state.closed {
                return;
            }
            let deadline = (state.threads.len() > self.min).then(|| Instant::now() + KEEP_ALIVE);
            let is_only_idler = state.idle.is_empty();
            state.last_idler += 1;
            let number = state.last_idler;
            state.idle.insert(number, parker.clone());
            drop(state);
            if self.may_spin && is_only_idler {
                spin.until(|| parker.is_signalled());
            }
            parker.park(deadline);
            state = self.state.lock();
            let is_late = deadline.is_some_and(|it| it <= Instant::now());
            state.idle.remove(&number);
            if is_late && state.queue.is_empty() && state.threads.len() > self.min {
                return Self::leave(state);
            }
        }
    }

    /// Runs the job at `place` in the queue, with the lock released meanwhile.
    fn run_job<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<J>>,
        place: usize,
    ) -> MutexGuard<'a, State<J>> {
        let Queued { job, admitted, .. } = state.queue.remove(place).expect("a job is there");
        let slot = state.running.insert(job.header().cloned());
        state.latest = slot;
        let next = state.queue.get_mut(QUEUE_BOUND - 1).and_then(|it| it.admitted.take());
        drop(state);
        admitted.into_iter().chain(next).for_each(|latch| latch.set(Reason::Done));
        self.mask_of_jobs.get().inspect(|mask| SignalMask(mask.load(SeqCst)).install());
        without_unwinding(|| job.run());
        self.block_signals();
        let mut state = self.state.lock();
        state.running.remove(slot);
        state
    }

    fn block_signals(&self) {
        self.mask_of_jobs.get().inspect(|_| SignalMask::FROM_OUTSIDE.install());
    }

    fn leave(mut state: MutexGuard<'_, State<J>>) {
        let own = state.threads.remove(&thread::current().id());
        let previous = mem::replace(&mut state.leaving, own);
        drop(state);
        drop(previous.map(thread::JoinHandle::join));
    }
}
