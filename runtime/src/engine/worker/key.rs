//! How a waker names a task.

use crate::engine::task::TaskId;

/// Which of the process's mailboxes, and so which worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address(pub(crate) u16);

/// Where a started task is. From the top: 16 bits of its worker's address, the last 16 of its id, one
/// that marks a nudge, and 31 of its slot in the table of tasks.
///
/// A key owns nothing, so a waker is copied and dropped for free, and keeps no runtime alive. A stale
/// key almost always matches no task, and otherwise causes an early wake, which every wait allows for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(crate) u64);

const NUDGE: u64 = 1 << 31;

impl Key {
    pub(crate) fn new(worker: Address, slot: usize) -> Self {
        Self(u64::from(worker.0) << 48 | slot as u64)
    }

    pub(crate) fn for_task(self, id: TaskId) -> Self {
        Self(self.0 & !(0xffff << 32) | (id.get() & 0xffff) << 32)
    }

    pub(crate) fn with_address(self, worker: Address) -> Self {
        Self(self.0 & !(0xffff << 48) | u64::from(worker.0) << 48)
    }

    pub(crate) fn with_nudge(self, is_nudge: bool) -> Self {
        Self(self.0 & !NUDGE | if is_nudge { NUDGE } else { 0 })
    }

    pub(crate) fn is_nudge(self) -> bool {
        self.0 & NUDGE != 0
    }

    pub(crate) fn slot(self) -> usize {
        (self.0 & (NUDGE - 1)) as usize
    }

    pub(crate) fn address(self) -> Address {
        Address((self.0 >> 48) as u16)
    }
}
