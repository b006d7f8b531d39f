//! How a scope's tasks come to be inside the regions of the scope's caller.
//!
//! The caller's latches set the scope's, and its nearest deadline is copied. So a task checks one
//! latch and one deadline, however deeply scopes nest.

use std::sync::Arc;
use std::time::Instant;

use crate::scheduler::{Caller, Header, Latch, Reason, Region, Watcher, earlier};
use crate::wait_list::Ticket;

/// Dropping it cuts the links.
#[derive(Default)]
pub(crate) struct Inheritance {
    pub(crate) deadline: Option<Instant>,
    /// No task of the runtime's is known to stay around the scope and pass a shutdown on.
    pub(crate) ends_with_root: bool,
    latches: Vec<(Arc<Latch>, Ticket)>,
    task: Option<(Arc<Header>, Ticket)>,
}

impl Inheritance {
    pub(crate) fn link(caller: Caller<'_>, heir: &Arc<Latch>) -> Self {
        let link = |latch: &Latch| {
            latch.watch(Watcher::Latch(heir.clone())).map_err(|reason| heir.set(reason)).ok()
        };
        let mut this = Self::default();
        for region in caller.context().regions().iter().rev() {
            match region {
                Region::Deadline(deadline) => {
                    this.deadline = earlier(this.deadline, Some(*deadline))
                }
                Region::Latch { latch, .. } => {
                    this.latches.extend(link(latch).map(|ticket| (latch.clone(), ticket)));
                }
                Region::Shield { .. } => return this,
                // The regions outside are those of one call of `next`, and the scope may outlast it.
                Region::Generator { dropped } => {
                    if *dropped {
                        heir.set(Reason::GeneratorDropped);
                    }
                    this.ends_with_root = true;
                    return this;
                }
            }
        }
        match caller {
            Caller::Task(_, task) => {
                let header = task.header();
                this.task = link(&header.cancelled).map(|ticket| (header.clone(), ticket));
            }
            Caller::Thread(_) => this.ends_with_root = true,
        }
        this
    }
}

impl Drop for Inheritance {
    fn drop(&mut self) {
        self.latches.iter().for_each(|(latch, ticket)| latch.unwatch(*ticket));
        self.task.iter().for_each(|(task, ticket)| task.cancelled.unwatch(*ticket));
    }
}
