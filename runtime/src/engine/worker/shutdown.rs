//! When a runtime ends.
//!
//! The end of the root *closes* the runtime, which cancels its tasks. It is *over* once nothing has a
//! [`Hold`] on it, and until then every worker stays. Zero holds is final: a new one needs an old one.

use crate::engine::base::atomic::Ordering::SeqCst;
use crate::engine::base::atomic::{AtomicBool, AtomicU64};
use crate::engine::wake::{Latch, Reason};

/// What keeps the runtime from being over, for one task or pool job.
#[derive(Clone, Copy, PartialEq)]
#[repr(usize)] // A narrower field would make each move of an `Unstarted` stall.
pub(crate) enum Hold {
    /// None of its own, which spares a local spawn two atomic operations. Its worker has one, and
    /// trades that for an `Early` for each such task when it learns of the closing.
    ByWorker,
    /// Taken before the closing.
    Early,
    /// Taken after it.
    Late,
    /// An adopted thread's. It keeps the workers, but not `run`.
    Detached,
}

pub(crate) struct Shutdown {
    closing: AtomicBool,
    /// All holds, and in the upper half the detached ones again.
    holds: AtomicU64,
    /// How many holds are `Late`. It grows before `holds` does and shrinks after it, so it may be too high,
    /// and is never too low.
    late: AtomicU64,
    /// Set once only detached holds are left.
    pub(crate) settled: Latch,
    /// Set once none are.
    pub(crate) over: Latch,
}

impl Hold {
    fn weight(self) -> u64 {
        if self == Self::Detached { 1 << 32 | 1 } else { 1 }
    }
}

impl Shutdown {
    /// It starts with one early hold, for the first worker.
    pub(super) fn new() -> Self {
        Self {
            closing: AtomicBool::new(false),
            holds: AtomicU64::new(1),
            late: AtomicU64::new(0),
            settled: Latch::default(),
            over: Latch::default(),
        }
    }

    pub(super) fn close(&self) {
        self.closing.store(true, SeqCst);
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        self.closing.load(SeqCst)
    }

    #[inline]
    pub(crate) fn is_over(&self) -> bool {
        self.holds.load(SeqCst) == 0
    }

    /// Whether anything is left from before the closing. Only then may other threads still add tasks,
    /// since it may be waiting for them. Otherwise they could keep the runtime going for ever.
    pub(crate) fn admits_outsiders(&self) -> bool {
        // `late` is read on both sides of `holds`, so that a late hold which comes or goes meanwhile is
        // not taken for an early one.
        let (late, holds) = (self.late.load(SeqCst), self.holds.load(SeqCst));
        u64::from(holds as u32) > (holds >> 32) + late.max(self.late.load(SeqCst))
    }

    /// Takes a hold, unless the runtime is over.
    pub(crate) fn hold(&self, is_detached: bool) -> Option<Hold> {
        let hold = match is_detached {
            true => Hold::Detached,
            false if self.is_closing() => Hold::Late,
            false => Hold::Early,
        };
        if hold == Hold::Late {
            self.late.fetch_add(1, SeqCst);
        }
        let add = |holds| (holds > 0).then(|| holds + hold.weight());
        self.holds.fetch_update(SeqCst, SeqCst, add).ok().map(|_| hold)
    }

    /// Takes early holds, for a caller that has one.
    pub(crate) fn hold_early(&self, count: usize) {
        self.holds.fetch_add(count as u64, SeqCst);
    }

    /// Says whether the workers must be told: only detached holds are left, or none.
    pub(super) fn release(&self, hold: Hold) -> bool {
        let left = self.holds.fetch_sub(hold.weight(), SeqCst) - hold.weight();
        if hold == Hold::Late {
            self.late.fetch_sub(1, SeqCst);
        }
        let is_settled = left >> 32 == u64::from(left as u32);
        if is_settled {
            self.settled.set(Reason::Done);
        }
        if left == 0 {
            self.over.set(Reason::Done);
        }
        is_settled
    }
}
