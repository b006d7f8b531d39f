//! Thread-locals that belong to a task, and the end of anyone's thread-locals.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// One thread's worth of thread-locals, which makes its task a virtual thread. A worker's loop drops
/// it, so the destructor must not wait.
///
/// # Safety
///
/// The system must allow a thread to be switched to it, and nothing but its tasks may run on it.
#[allow(unsafe_code)]
pub unsafe trait Block: Send + Sync {
    /// The address that its thread-locals are found by.
    fn thread_pointer(&self) -> usize;

    /// Called by its first task, on the block and on `stack`, before that task's closure.
    fn begin(&self, stack: Range<usize>);

    /// Called by its last task, on the block, to destroy the thread-locals. It may wait.
    fn end(&self);
}

/// Makes a block for a new task. Whoever spawns calls it, and it may wait.
pub type NewBlock = Box<dyn Fn() -> io::Result<Arc<dyn Block>> + Send + Sync>;

/// A block that a task shares with those that it spawns locally. Each holds one `Arc` of this.
pub(crate) struct SharedBlock {
    block: Arc<dyn Block>,
    pub(crate) thread_pointer: usize,
    has_begun: AtomicBool,
}

impl SharedBlock {
    pub(crate) fn new(block: Arc<dyn Block>) -> Arc<Self> {
        let (thread_pointer, has_begun) = (block.thread_pointer(), AtomicBool::new(false));
        Arc::new(Self { block, thread_pointer, has_begun })
    }

    pub(crate) fn has_several_tasks(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    pub(crate) fn begin_task(&self, stack: Range<usize>) {
        if !self.has_begun.swap(true, Relaxed) {
            self.block.begin(stack);
        }
    }

    pub(crate) fn end_task(self: &Arc<Self>) {
        if !self.has_several_tasks() {
            note_destroyed_locals();
            self.block.end();
        }
    }
}

thread_local! {
    static DESTROYED: Cell<u32> = const { Cell::new(0) };
}

/// A number that grows whenever some of this thread's thread-locals may have been destroyed. A
/// coroutine that was suspended at another number may borrow one of those, and must not be resumed.
pub(crate) fn destroyed_locals() -> u32 {
    DESTROYED.get()
}

pub(crate) fn note_destroyed_locals() {
    DESTROYED.set(DESTROYED.get() + 1);
}
