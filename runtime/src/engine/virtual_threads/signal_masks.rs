//! Which signals each kernel thread of a runtime blocks.
//!
//! | The kernel thread | Has the mask of |
//! |---|---|
//! | In a turn, or a virtual thread's own | That virtual thread |
//! | A worker between turns, one that runs a job of the pool, and `run`'s caller | The root |
//! | The watchdog, the log's, and one that waits for a job | Nobody: it takes no signal |
//!
//! So a program that blocks a signal in `main`, before it starts any thread, has blocked it everywhere.
//! A turn makes system calls for this only if its mask is not the root's.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::caller::with_own;
use super::{Locals, Message, PerRuntime};
use crate::engine::log_queue::LogQueue;
use crate::engine::sys::SignalMask;
use crate::engine::task::unpatched;
use crate::engine::wake::{Latch, Parker};
use crate::engine::worker::{self, Shared, current};

/// A worker that takes longer than this to hear of a new mask is in a long turn, and installs it afterwards.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// Dropping it tells the root that one more thread has installed its new mask.
pub(crate) type Receipt = mpsc::Sender<()>;

/// One virtual thread's. Only its occupant uses it.
pub(super) struct OwnMask {
    mask: Cell<SignalMask>,
    /// A signal handler has changed the mask, which lasts if that handler never returns.
    is_in_doubt: Cell<bool>,
    is_roots: Cell<bool>,
}

impl OwnMask {
    /// For a virtual thread that the caller starts.
    pub(super) fn inherit() -> Self {
        let mask = own_mask().unwrap_or_else(SignalMask::current);
        Self { mask: mask.into(), is_in_doubt: false.into(), is_roots: false.into() }
    }

    pub(super) fn mark_as_roots(&self) {
        self.is_roots.set(true);
    }

    #[inline]
    pub(super) fn begin_turn(&self) {
        self.mask.get().install();
    }

    #[inline]
    pub(super) fn end_turn(&self) {
        if self.is_in_doubt.take() {
            self.mask.set(SignalMask::current());
        }
        self.mask.get().note_installed();
    }
}

/// The root's mask, for the threads that follow it.
pub(super) struct RootMask {
    bits: Arc<AtomicU64>,
    /// `run`'s caller sleeps on this, and drops these.
    caller: Arc<Parker>,
    callers_receipts: Mutex<Vec<Receipt>>,
}

impl RootMask {
    /// It starts as the caller's.
    pub(super) fn new() -> Self {
        let bits = Arc::new(SignalMask::current().0.into());
        Self { bits, caller: Arc::default(), callers_receipts: Mutex::default() }
    }
}

impl PerRuntime {
    /// Gives a worker, or `run`'s caller, its mask. With no TLS blocks there are no hooks to say what the
    /// root's is. But every task then has a kernel thread that can take a signal, so these take none.
    #[inline]
    pub(super) fn install_idle_mask(&self) {
        match self.locals {
            Locals::TlsBlocks(_) => SignalMask(self.root_mask.bits.load(SeqCst)).install(),
            Locals::KernelThreads => SignalMask::FROM_OUTSIDE.install(),
        }
    }

    /// Has the threads of both pools follow the table above.
    pub(crate) fn mask_pools(&self, runtime: &Shared) {
        runtime.pool.set_mask_of_jobs(self.root_mask.bits.clone());
        self.spares.set_mask_of_jobs(self.root_mask.bits.clone());
    }

    /// For `run`'s caller: waits for `latch`, and follows the root's mask meanwhile. It also stands in for
    /// the log's thread, when the system has none to give.
    pub(crate) fn follow_root_until(&self, latch: &Latch, log: &LogQueue) {
        let (before, RootMask { caller, callers_receipts, .. }) =
            (SignalMask::current(), &self.root_mask);
        before.note_installed();
        let _dropped_when_set = latch.watch(caller.clone().into());
        while !latch.is_set() {
            let receipts =
                mem::take(&mut *callers_receipts.lock().unwrap_or_else(PoisonError::into_inner));
            self.install_idle_mask();
            drop(receipts);
            caller.park(None);
            if self.wants_log.swap(false, SeqCst) {
                log.write_if_refused();
            }
        }
        before.install();
    }

    /// Has `run`'s caller write the log's lines, unless the log has a thread.
    pub(super) fn call_for_log(&self) {
        self.wants_log.store(true, SeqCst);
        self.root_mask.caller.nudge();
    }
}

/// Makes `mask` the root's, and waits until no thread that follows it would take a signal that it blocks.
fn publish(runtime: &Shared, mask: SignalMask) {
    let root = &super::of(runtime).root_mask;
    if (root.bits.swap(mask.0, SeqCst) ^ mask.0) & SignalMask::FROM_OUTSIDE.0 == 0 {
        return;
    }
    let (receipt, all_dropped) = mpsc::channel();
    root.callers_receipts.lock().unwrap_or_else(PoisonError::into_inner).push(receipt.clone());
    root.caller.nudge();
    for worker in &runtime.workers {
        let is_in_turn = worker.virtual_threads.gate.turn().is_some();
        let message = Message::RootHasNewMask((!is_in_turn).then(|| receipt.clone()));
        let _has_retired = worker.mailbox.post(worker::Message::VirtualThreads(message));
    }
    drop(receipt);
    let _ = all_dropped.recv_timeout(LONGEST_WAIT);
    // A job wakes its caller a moment before its thread gives up the old mask.
    let end = Instant::now() + LONGEST_WAIT;
    while runtime.pool.headers().iter().any(|job| job.finished.is_set()) && Instant::now() < end {
        thread::yield_now();
    }
}

fn own_mask() -> Option<SignalMask> {
    with_own(|it| (it.thread.thread_pointer != 0).then(|| it.thread.signals.mask.get())).flatten()
}

/// The signals that the caller, a virtual thread on a TLS block, has blocked. Signal `n` is bit `n - 1`.
pub fn signal_mask() -> u64 {
    own_mask().map_or(0, |mask| mask.0)
}

/// Whether the caller, a virtual thread on a TLS block, is in the handler of a fault such as SIGSEGV. It tells
/// by the signal that the kernel blocks meanwhile.
pub fn is_in_fault_handler() -> bool {
    own_mask()
        .is_some_and(|own| SignalMask::current().0 & !own.0 & !SignalMask::FROM_OUTSIDE.0 != 0)
}

/// Makes `call`, which changes the signal mask of the caller, a virtual thread on a TLS block.
pub fn change_signal_mask<T>(is_in_handler: bool, call: impl FnOnce() -> T) -> T {
    let result = call();
    if is_in_handler {
        with_own(|it| it.thread.signals.is_in_doubt.set(true));
        return result;
    }
    let mask = SignalMask::current();
    let is_root =
        with_own(|it| (it.thread.signals.mask.set(mask), it.thread.signals.is_roots.get()).1);
    // An allocator may have been called with a mailbox's lock.
    let may_post = !crate::engine::base::holds_inner_lock() && !super::is_inside_scheduler();
    if let Some(runtime) = current::shared().filter(|_| is_root == Some(true) && may_post) {
        unpatched(|| publish(&runtime, mask));
    }
    result
}
