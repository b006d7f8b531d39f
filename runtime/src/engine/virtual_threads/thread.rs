//! A virtual thread: one set of thread-locals, on which one of its tasks runs at a time.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::away::Habit;
use super::own_thread::OwnThread;
use super::signal_masks::OwnMask;
use crate::engine::task::TaskId;
use crate::engine::thread_state::note_destroyed_locals;
use crate::engine::worker::Fiber;

/// One thread's worth of thread-locals, with no kernel thread. A worker's loop drops it, so the destructor
/// must not wait.
///
/// # Safety
///
/// The system must allow a thread to be switched to it, and nothing but its tasks may run on it.
pub unsafe trait TlsBlock: Send + Sync {
    /// The address that its thread-locals are found by.
    fn thread_pointer(&self) -> usize;

    /// Called by its first task, on the block and on `stack`, before that task's closure.
    fn begin(&self, stack: Range<usize>);

    /// Called by its last task, on the block, to destroy the thread-locals. It may wait.
    fn end(&self);
}

/// Makes a TLS block for a new virtual thread. Whoever spawns calls it, and it may wait.
pub type NewBlock = Box<dyn Fn() -> io::Result<Arc<dyn TlsBlock>> + Send + Sync>;

/// Each of its tasks holds one `Arc` of it, and nothing else does. They are all on one worker.
pub(super) struct VirtualThread {
    /// The kernel thread that runs all its turns. It is set from the start if there is no block, and
    /// otherwise by `pin`. It comes first, so that the thread has ended before the block is dropped.
    pub(super) own: OnceLock<OwnThread>,
    block: Option<Arc<dyn TlsBlock>>,
    /// That of the block, or 0.
    pub(super) thread_pointer: usize,
    pub(super) signals: OwnMask,
    has_begun: AtomicBool,
    /// Its last task has begun to destroy the thread-locals, and has done so.
    is_ending: AtomicBool,
    has_ended: AtomicBool,
    // Only the worker uses the rest.
    /// The task that is having a turn, or that waits in a hook. A library takes that wait for the whole
    /// thread's, and may have left its thread-locals in any state.
    occupant: Cell<Option<TaskId>>,
    /// The tasks that are ready, and wait for the occupant to leave.
    held_back: RefCell<Vec<Rc<Fiber>>>,
    pub(super) habit: Habit,
}

// SAFETY: the fields that are not `Sync` are the worker's, or the occupant's. Only a virtual thread with one task changes
// worker or is dropped, and then nothing is held back.
unsafe impl Send for VirtualThread {}
// SAFETY: as above.
unsafe impl Sync for VirtualThread {}

impl VirtualThread {
    pub(super) fn on_block(block: Arc<dyn TlsBlock>) -> Arc<Self> {
        Self::new(Some(block), OnceLock::new())
    }

    pub(super) fn on_kernel_thread(own: OwnThread) -> Arc<Self> {
        Self::new(None, own.into())
    }

    fn new(block: Option<Arc<dyn TlsBlock>>, own: OnceLock<OwnThread>) -> Arc<Self> {
        Arc::new(Self {
            own,
            thread_pointer: block.as_ref().map_or(0, |block| block.thread_pointer()),
            block,
            signals: OwnMask::inherit(),
            has_begun: AtomicBool::new(false),
            is_ending: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            occupant: Cell::new(None),
            held_back: RefCell::default(),
            habit: Habit::default(),
        })
    }

    pub(super) fn has_one_task(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }

    /// For each task, as it starts on `stack`.
    pub(super) fn begin_task(&self, stack: Range<usize>) {
        if !self.has_begun.swap(true, Relaxed) {
            self.block.as_ref().inspect(|block| block.begin(stack));
        }
    }

    /// For each task, as it ends.
    pub(super) fn end_task(self: &Arc<Self>) {
        if self.has_one_task() {
            self.is_ending.store(true, Relaxed);
            note_destroyed_locals();
            self.block.as_ref().inspect(|block| block.end());
            self.has_ended.store(true, Relaxed);
        }
    }

    pub(super) fn is_ending(&self) -> bool {
        self.is_ending.load(Relaxed)
    }

    /// Whether its last task has ended.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    pub(super) fn is_occupied(&self) -> bool {
        self.occupant.get().is_some()
    }

    /// Makes `task` the occupant, or else holds it back. Says whether it may run.
    #[inline]
    pub(super) fn occupy(&self, task: &Rc<Fiber>) -> bool {
        let id = task.header().id;
        if self.occupant.get().is_some_and(|occupant| occupant != id) {
            self.held_back.borrow_mut().push(task.clone());
            return false;
        }
        self.occupant.set(Some(id));
        true
    }

    /// Has the occupant leave, and gives the tasks that were held back.
    #[inline]
    pub(super) fn vacate(&self) -> Vec<Rc<Fiber>> {
        self.occupant.set(None);
        self.held_back.take()
    }
}
