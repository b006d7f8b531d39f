//! What a task carries with it, and a plain thread too: its regions, its locals and its budget.

use std::any::Any;
use std::cell::{Cell, RefCell};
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
    pub(crate) fn latch(latch: Arc<Latch>) -> Self {
        Self::Latch { latch, watch: None }
    }

    #[inline]
    pub(crate) fn unwatch(&mut self) {
        if let Self::Latch { latch, watch } = self
            && let Some(ticket) = watch.take()
        {
            latch.unwatch(ticket);
        }
    }
}

/// The value of one `task_local!`, by the address of its key.
pub(crate) struct Local {
    pub(crate) key: usize,
    pub(crate) value: Rc<dyn Any>,
}

#[derive(Default)]
pub(crate) struct Context {
    /// The innermost is last.
    pub(crate) regions: RefCell<Vec<Region>>,
    pub(crate) locals: RefCell<Vec<Local>>,
    /// See [`interpose`](crate::interpose).
    pub(crate) mode: Cell<u8>,
    /// The calls made since it last gave up the thread.
    pub(crate) spent: Cell<u8>,
    /// The waits that have failed since it was last not cancelled.
    pub(crate) refusals: Cell<u16>,
}

impl Context {
    /// Readies it for another task. The last one has left its regions and dropped its locals.
    #[inline(always)]
    pub(super) fn reset(&self) {
        self.mode.set(0);
        self.spent.set(0);
        self.refusals.set(0);
    }
}
