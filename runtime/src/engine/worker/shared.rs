//! What the threads of one runtime share.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::clock::Clock;
use super::load::Load;
use super::mail::Lease;
use super::placed::Placed;
use super::shutdown::{Hold, Shutdown};
use super::task_table::TaskTable;
use crate::engine::base::atomic::Ordering::SeqCst;
use crate::engine::base::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use crate::engine::base::{Count, LeanArc};
use crate::engine::log_queue::LogQueue;
use crate::engine::pool::{Job, Pool};
use crate::engine::task::{Ambient, Header, Runnable};
use crate::engine::virtual_time::VirtualClock;
use crate::engine::{timeline, virtual_threads};

/// One worker, as other threads see it.
#[repr(align(128))]
pub(crate) struct Remote {
    pub(crate) index: usize,
    pub(crate) mailbox: Lease,
    pub(crate) tasks: Arc<TaskTable>,
    pub(crate) placed: Placed,
    /// It has nothing to run, so it can be asked to steal. See `placement`.
    pub(crate) is_idle: AtomicBool,
    /// One more than its count of switches when it was last robbed. Until it switches, it is stuck.
    pub(super) robbed_at: AtomicU64,
    pub(crate) counts: Counts,
    pub(crate) load: Load,
    /// The kernel's id for the thread that has the worker, or 0.
    pub(crate) thread: Count,
    pub(crate) timeline: timeline::PerRemote,
    pub(crate) virtual_threads: virtual_threads::PerRemote,
}

impl Remote {
    fn new(index: usize) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            index,
            mailbox: Lease::new()?,
            tasks: Arc::default(),
            placed: Placed::default(),
            is_idle: AtomicBool::new(false),
            robbed_at: AtomicU64::new(0),
            counts: Counts::default(),
            load: Load::new(),
            thread: Count::default(),
            timeline: Default::default(),
            virtual_threads: Default::default(),
        }))
    }

    /// Whether it sleeps in its poller, or has ended.
    pub(crate) fn is_asleep(&self) -> bool {
        self.mailbox.is_asleep() || self.placed.is_closed()
    }
}

/// Only the worker writes these.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Counts {
    /// Its tasks, apart from those in `placed`.
    pub(crate) alive: Count,
    pub(crate) switches: Count,
    pub(crate) polls: Count,
    pub(crate) steals: Count,
    pub(crate) batched_calls: Count,
    pub(crate) stack_bytes: Count,
    /// How many of its tasks are running on other threads.
    pub(crate) away: Count,
    // These four are as of its last poll or sleep.
    pub(crate) ready: Count,
    pub(crate) recv_wait: Count,
    pub(crate) send_wait: Count,
    pub(crate) timers: Count,
}

impl Counts {
    /// Counts a started task in or out.
    #[inline]
    pub(crate) fn count_task(&self, stack: &Range<usize>, sign: i64) {
        self.alive.add(sign);
        self.stack_bytes.add(sign * stack.len() as i64);
    }
}

/// What a runtime is made from.
pub(crate) struct Settings {
    pub(crate) workers: usize,
    pub(crate) stack_size: usize,
    pub(crate) blocking_threads: (usize, usize),
    pub(crate) virtual_time: bool,
    pub(crate) may_spin: bool,
    pub(crate) least_batch: Option<usize>,
    pub(crate) virtual_threads: Option<virtual_threads::PerRuntime>,
}

pub(crate) struct Shared {
    pub(crate) workers: Box<[Arc<Remote>]>,
    pub(crate) stack_size: usize,
    /// There is a core for each worker and at least two, so a thread that spins holds up no other.
    pub(crate) may_spin: bool,
    /// There if socket calls are batched: the fewest that are worth it.
    pub(crate) least_batch: Option<usize>,
    /// There if every task is a virtual thread.
    pub(crate) virtual_threads: Option<virtual_threads::PerRuntime>,
    pub(crate) virtual_clock: Option<VirtualClock>,
    /// The pool's jobs, and other work off the workers that will wake a task. Virtual time waits for it.
    outside_work: AtomicUsize,
    /// An idle worker has a timer for stealing. See `placement`.
    pub(super) has_sentry: AtomicBool,
    pub(crate) shutdown: Shutdown,
    pub(crate) clock: Clock,
    pub(crate) pool: Arc<Pool<PoolJob>>,
    pub(crate) log: LogQueue,
}

impl Shared {
    pub(crate) fn new(settings: Settings) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            workers: (0..settings.workers).map(Remote::new).collect::<io::Result<_>>()?,
            stack_size: settings.stack_size,
            may_spin: settings.may_spin,
            least_batch: settings.least_batch,
            virtual_threads: settings.virtual_threads,
            virtual_clock: settings.virtual_time.then(VirtualClock::new),
            outside_work: AtomicUsize::new(0),
            has_sentry: AtomicBool::new(false),
            shutdown: Shutdown::new(),
            clock: Clock::new(),
            pool: Pool::new(settings.blocking_threads, settings.may_spin),
            log: LogQueue::default(),
        }))
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.virtual_clock.as_ref().map_or_else(Instant::now, VirtualClock::now)
    }

    pub(crate) fn has_virtual_time(&self) -> bool {
        self.virtual_clock.is_some()
    }

    /// The time on the real clock that is as far off as `time` is on the runtime's.
    pub(crate) fn on_real_clock(&self, time: Instant) -> Option<Instant> {
        let Some(clock) = &self.virtual_clock else { return Some(time) };
        Instant::now().checked_add(time.saturating_duration_since(clock.now()))
    }

    /// Cancels the pool's jobs, and tells every worker to cancel its tasks.
    pub(crate) fn close(&self) {
        self.shutdown.close();
        self.pool.headers().iter().for_each(|job| job.cancel_for_shutdown());
        self.notify_all();
    }

    #[inline]
    pub(crate) fn release(&self, hold: Hold) {
        if hold != Hold::ByWorker && self.shutdown.release(hold) {
            self.notify_all();
        }
    }

    fn notify_all(&self) {
        self.workers.iter().for_each(|worker| _ = worker.mailbox.notify());
    }

    pub(crate) fn outside_work(&self) -> usize {
        self.outside_work.load(SeqCst)
    }

    pub(crate) fn begin_outside_work(self: &Arc<Self>) -> OutsideWork {
        self.outside_work.fetch_add(1, SeqCst);
        OutsideWork(self.clone())
    }
}

/// Counts in [`Shared::outside_work`] until it is dropped.
pub(crate) struct OutsideWork(Arc<Shared>);

impl Drop for OutsideWork {
    fn drop(&mut self) {
        if self.0.outside_work.fetch_sub(1, SeqCst) == 1 && self.0.virtual_clock.is_some() {
            self.0.notify_all();
        }
    }
}

/// A job that is queued or running on the pool.
pub(crate) struct PoolJob {
    task: Option<Runnable>,
    hold: Hold,
    work: OutsideWork,
}

impl PoolJob {
    /// For a task of `shared`'s, whose own hold makes sure of another.
    pub(crate) fn new(shared: &Arc<Shared>, task: Runnable) -> Self {
        let hold = shared.shutdown.hold(false).expect("the runtime of a live task is not over");
        Self { task: Some(task), hold, work: shared.begin_outside_work() }
    }
}

impl Job for PoolJob {
    const THREAD_NAME: &str = "withy-pool";
    const CAN_WAIT: bool = true;

    fn header(&self) -> Option<&LeanArc<Header>> {
        self.task.as_ref().map(Runnable::header)
    }

    #[allow(unsafe_code)]
    fn run(mut self) {
        let header = self.task.take().expect("only `run` takes it").into_header();
        // SAFETY: that was the job's `Runnable`.
        Ambient::run_task(&header, 0..0, || unsafe { header.body.run(&header) });
        // SAFETY: it has run.
        unsafe { header.body.finish(&header) };
    }
}

impl Drop for PoolJob {
    fn drop(&mut self) {
        self.work.0.release(self.hold);
    }
}
