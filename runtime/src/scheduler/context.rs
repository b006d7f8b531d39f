//! What a task carries with it, and a plain thread too: its regions, its locals and its budget.

use std::any::Any;
use std::cell::{Cell, Ref, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::latch::Latch;
use crate::wait_list::Ticket;

/// A stretch of code that can be cancelled, or that hides the regions around it.
pub(crate) enum Region {
    Deadline(Instant),
    /// A token's or a scope's. It is watched from the first wait inside it.
    Latch {
        latch: Arc<Latch>,
        watch: Option<Ticket>,
    },
    Shield {
        during_unwind: bool,
    },
    /// The regions after this one are a generator's, and leave when it emits.
    Generator {
        dropped: bool,
    },
}

impl Region {
    #[inline]
    pub(crate) fn unwatch(&mut self) {
        if let Self::Latch { latch, watch } = self
            && let Some(ticket) = watch.take()
        {
            latch.unwatch(ticket);
        }
    }
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        self.unwatch();
    }
}

/// The value of one `task_local!`, by the address of its key.
pub(crate) struct Local {
    pub(crate) key: usize,
    pub(crate) value: Rc<dyn Any>,
}

/// The fields that every wait uses come first.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Context {
    /// The calls made since it last gave up the thread.
    pub(crate) spent: Cell<u8>,
    /// A task's last wait found no deadline, and every latch watched and unset; and since then its
    /// regions are the same and it has had no nudge. So the next wait need not look again.
    pub(crate) all_clear: Cell<bool>,
    /// The innermost is last.
    regions: RefCell<Vec<Region>>,
    pub(crate) locals: RefCell<Vec<Local>>,
    /// A task's last latch region, still watched, since a server enters the same token for each request.
    pub(crate) last_left: Cell<Option<Region>>,
    /// See [`interpose`](crate::interpose).
    pub(crate) mode: Cell<u8>,
    /// The waits that have failed since it was last not cancelled.
    pub(crate) refusals: Cell<u16>,
}

impl Context {
    #[inline(always)]
    pub(crate) fn regions(&self) -> Ref<'_, Vec<Region>> {
        self.regions.borrow()
    }

    #[inline(always)]
    pub(crate) fn regions_mut(&self) -> RefMut<'_, Vec<Region>> {
        self.all_clear.set(false);
        self.regions.borrow_mut()
    }

    /// Readies it for another task. The last one has left its regions and dropped its locals.
    #[inline(always)]
    pub(super) fn reset(&self) {
        self.mode.set(0);
        self.spent.set(0);
        self.all_clear.set(false);
        self.refusals.set(0);
    }
}
