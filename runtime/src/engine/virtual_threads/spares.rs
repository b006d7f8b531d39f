//! The spare kernel threads. They are started on demand, and one ends after a second without a job. As for
//! any thread, the only limit on them is the system's.

use super::away::{Loan, Return};
use super::hand_off::WorkerRef;
use crate::engine::base::thread;
use crate::engine::pool::{Job, Pool};

pub(super) type Spares = Pool<SpareJob>;

pub(super) enum SpareJob {
    /// Become this worker, if that turn still lasts.
    TakeOver(WorkerRef, u64),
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
            Self::TakeOver(worker, turn) => worker.take_over(turn),
            // SAFETY: the task has no thread of its own.
            Self::Run(loan) => unsafe { loan.run() }.post(),
            Self::Join(thread, end) => {
                drop(thread.join());
                end.post();
            }
        }
    }
}
