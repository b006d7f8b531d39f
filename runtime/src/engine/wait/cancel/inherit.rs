//! How a scope's tasks come to be inside the regions of the scope's caller.
//!
//! The caller's latches set the scope's, and its nearest deadline is copied. So a task checks one
//! latch and one deadline, however deeply scopes nest. The regions around a generator are left out:
//! they are those of one call of `next`, and the scope may outlast it.

use std::sync::Arc;
use std::time::Instant;

use crate::engine::base::Ticket;
use crate::engine::task::{Ambient, Links, Shield};
use crate::engine::wake::{Latch, Reason};
use crate::engine::worker::current;

/// Dropping it cuts the links, which must happen in the coroutine that made them.
pub(crate) struct Inheritance {
    pub(crate) deadline: Option<Instant>,
    /// No task of the runtime's is known to stay around the scope and pass a shutdown on.
    pub(crate) ends_with_root: bool,
    _latches: Links,
    /// The link from the `cancelled` of the caller's own header.
    header: Option<Ticket>,
}

impl Inheritance {
    pub(crate) fn link(inner: &Arc<Latch>) -> Self {
        Ambient::with(|ambient| {
            let view = ambient.regions.view();
            let is_exposed = view.shield == Shield::None;
            let _latches = ambient.regions.link(inner);
            if is_exposed && ambient.is_dropped.get() {
                inner.set(Reason::GeneratorDropped);
            }
            let own = ambient.header().filter(|_| is_exposed);
            let ends_with_root = is_exposed && (own.is_none() || !current::is_task());
            let header = own.and_then(|header| header.cancelled.link(inner));
            Self { deadline: view.deadline, ends_with_root, _latches, header }
        })
    }
}

impl Drop for Inheritance {
    fn drop(&mut self) {
        Ambient::with(|it| {
            it.header().zip(self.header).map(|(own, link)| own.cancelled.unwatch(link))
        });
    }
}
