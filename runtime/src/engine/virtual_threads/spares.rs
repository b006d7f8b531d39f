//! The spare kernel threads. They are started on demand, and one ends after a second without a job. As for
//! any thread, the only limit on them is the system's.

use super::away::{Loan, Return};
use super::hand_off::WorkerRef;
use crate::engine::base::thread;
use crate::engine::pool::{Job, Pool};
use crate::engine::sys::SignalMask;

pub(super) type Spares = Pool<SpareJob>;

pub(super) enum SpareJob {
    /// Become this worker, if that turn still lasts.
    TakeOver { worker: WorkerRef, turn: u64, is_one_of_many: bool },
    /// Run one turn of a task that has no thread of its own.
    Run(Loan),
    /// Wait for a task's own thread to end, and then tell its worker.
    Join(thread::JoinHandle<()>, Return),
}

impl Job for SpareJob {
    const THREAD_NAME: &str = "withy-worker";
    const CAN_WAIT: bool = false;

    fn run(self) {
        match self {
            Self::TakeOver { worker, turn, is_one_of_many } => {
                worker.take_over(turn, is_one_of_many)
            }
            Self::Run(loan) => {
                // SAFETY: the task has no thread of its own.
                let end = unsafe { loan.run() };
                SignalMask::FROM_OUTSIDE.install();
                end.post();
            }
            Self::Join(thread, end) => {
                SignalMask::FROM_OUTSIDE.install();
                drop(thread.join());
                end.post();
            }
        }
    }
}
