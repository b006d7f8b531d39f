//! What the workers of one runtime share.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Instant;
use std::{io, mem};

use super::mailbox::Lease;
use super::placement::Placed;
use super::roster::Roster;
use super::worker::Worker;
use crate::primitives::atomic::AtomicBool;
use crate::primitives::{Mutex, lock};

/// A number that one worker writes and anyone reads, so it needs no atomic addition.
#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }

    #[inline(always)]
    pub(super) fn sub(&self, amount: u64) {
        self.set(self.get() - amount);
    }
}

/// Something for a worker to do between two rounds.
type Errand = Box<dyn FnOnce(&Worker) + Send>;

/// One worker, as other threads see it.
#[repr(align(128))]
pub(crate) struct Member {
    pub(crate) index: usize,
    pub(crate) mailbox: Lease,
    pub(crate) roster: Arc<Roster>,
    pub(crate) placed: Placed,
    errands: Mutex<Vec<Errand>>,
    /// Its tasks, apart from those in `placed`.
    pub(crate) alive: Count,
    pub(crate) switches: Count,
    pub(crate) polls: Count,
    pub(crate) steals: Count,
    pub(crate) stack_bytes: Count,
    // These four are as of the last `Worker::publish`.
    pub(crate) ready: Count,
    pub(crate) recv_wait: Count,
    pub(crate) send_wait: Count,
    pub(crate) timers: Count,
}

impl Member {
    fn new(index: usize) -> io::Result<Arc<Self>> {
        let (roster, placed, errands) = Default::default();
        let [alive, switches, polls, steals, stack_bytes, ready, recv_wait, send_wait, timers] =
            Default::default();
        let mailbox = Lease::new()?;
        #[rustfmt::skip]
        let member = Self {
            index, mailbox, roster, placed, errands,
            alive, switches, polls, steals, stack_bytes, ready, recv_wait, send_wait, timers,
        };
        Ok(Arc::new(member))
    }

    /// Has the worker call `errand`, unless it stays stuck or has retired.
    pub(crate) fn send_errand(&self, errand: impl FnOnce(&Worker) + Send + 'static) {
        lock(&self.errands).push(Box::new(errand));
        self.mailbox.ring();
    }

    pub(super) fn take_errands(&self) -> Vec<Errand> {
        mem::take(&mut lock(&self.errands))
    }
}

pub(crate) struct Team {
    pub(crate) members: Box<[Arc<Member>]>,
    pub(crate) stack_size: usize,
    pub(super) virtual_time: bool,
    closing: AtomicBool,
    /// The workers after the first that have not retired.
    others: AtomicUsize,
    pool_jobs: AtomicUsize,
    began: Instant,
    /// Milliseconds since `began`, as of the last `tick`. Reading the real clock at each wait would
    /// cost more than the switch.
    clock: AtomicU64,
    /// The thread that ticks while any worker is awake, if there is one.
    pub(crate) watchdog: OnceLock<Thread>,
    pub(super) watchdog_rests: AtomicBool,
}

impl Team {
    pub(crate) fn new(workers: usize, stack_size: usize, virtual_time: bool) -> io::Result<Self> {
        Ok(Self {
            members: (0..workers).map(Member::new).collect::<io::Result<_>>()?,
            stack_size,
            virtual_time,
            closing: AtomicBool::new(false),
            others: AtomicUsize::new(workers - 1),
            pool_jobs: AtomicUsize::new(0),
            began: Instant::now(),
            clock: AtomicU64::new(0),
            watchdog: OnceLock::new(),
            watchdog_rests: AtomicBool::new(false),
        })
    }

    /// Tells every worker to cancel its tasks, and to retire when they have ended.
    pub(crate) fn close(&self) {
        self.closing.store(true, SeqCst);
        for member in &self.members {
            member.mailbox.ring();
        }
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        self.closing.load(SeqCst)
    }

    /// Notes that a worker other than the first has retired.
    pub(crate) fn other_retired(&self) {
        self.others.fetch_sub(1, SeqCst);
        self.members[0].mailbox.ring();
        // It may have been roused to keep an eye on a task.
        self.rouse_dozer();
    }

    pub(super) fn only_first_is_left(&self) -> bool {
        // Workers start pool jobs, so they are counted first.
        self.others.load(SeqCst) == 0 && self.pool_jobs() == 0
    }

    pub(crate) fn pool_jobs(&self) -> usize {
        self.pool_jobs.load(SeqCst)
    }

    #[inline(always)]
    pub(super) fn clock(&self) -> u64 {
        self.clock.load(Relaxed)
    }

    /// Brings the coarse clock up to date, and reads it.
    pub(crate) fn tick(&self) -> u64 {
        let now = self.began.elapsed().as_millis() as u64;
        if now > self.clock() {
            self.clock.fetch_max(now, Relaxed);
        }
        now
    }

    /// Ticks, unless a watchdog does that.
    #[inline]
    pub(super) fn keep_time(&self) {
        if self.watchdog.get().is_none() {
            self.tick();
        }
    }

    /// Says whether the watchdog may park until it is unparked.
    ///
    /// It says that it rests and then looks at the workers; a worker says that it is awake and then
    /// looks at that. So one of them sees the other.
    pub(crate) fn watchdog_may_rest(&self) -> bool {
        self.watchdog_rests.store(true, SeqCst);
        let all_asleep = self.members.iter().all(|member| member.mailbox.is_asleep());
        if !all_asleep {
            self.watchdog_rests.store(false, SeqCst);
        }
        all_asleep
    }

    #[inline]
    pub(super) fn rouse_watchdog(&self) {
        if self.watchdog_rests.load(SeqCst) && self.watchdog_rests.swap(false, SeqCst) {
            self.tick();
            self.watchdog.get().into_iter().for_each(Thread::unpark);
        }
    }
}

/// A job that is queued or running on the pool. It holds back virtual time, and the runtime's end.
pub(crate) struct PoolJob(Arc<Team>);

impl PoolJob {
    pub(crate) fn new(team: Arc<Team>) -> Self {
        team.pool_jobs.fetch_add(1, SeqCst);
        Self(team)
    }
}

impl Drop for PoolJob {
    fn drop(&mut self) {
        let team = &self.0;
        if team.pool_jobs.fetch_sub(1, SeqCst) == 1 && (team.virtual_time || team.is_closing()) {
            team.members[0].mailbox.ring();
        }
    }
}
