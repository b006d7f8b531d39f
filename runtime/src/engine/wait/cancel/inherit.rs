//! How a scope's tasks come to be inside the regions of the scope's caller, and a root inside those of `run`'s.
//!
//! The caller's latches set the scope's, and its nearest deadline is copied. So a task checks one
//! latch and one deadline, however deeply scopes nest. The regions around a generator are left out:
//! they are those of one call of `next`, and the scope may outlast it.

use std::iter;
use std::sync::Arc;
use std::time::Instant;

use super::check::nearest_deadline;
use super::region::Entered;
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

/// The regions around a call of `run`. The call cannot emit, so those around a generator count too.
pub(crate) struct Surroundings {
    /// `None` if nothing could set it, which spares the root's waits the check.
    cancelled: Option<Arc<Latch>>,
    deadline: Option<Instant>,
    _links: (Inheritance, Vec<Links>),
}

impl Surroundings {
    #[allow(unsafe_code)]
    pub(crate) fn of_caller() -> Self {
        let cancelled = Arc::<Latch>::default();
        let own = Inheritance::link(&cancelled);
        let resumers = Ambient::with(|ambient| {
            let is_exposed = |it: &Ambient| it.regions.view().shield == Shield::None;
            // SAFETY: nothing here runs a user's code.
            iter::successors(Some(ambient), |it| unsafe { it.resumer() }.filter(|_| is_exposed(it)))
                .skip(1)
                .map(|resumer| resumer.regions.link(&cancelled))
                .collect()
        });
        let is_linked = Arc::strong_count(&cancelled) > 1 || cancelled.is_set();
        Self {
            cancelled: is_linked.then_some(cancelled),
            deadline: nearest_deadline(),
            _links: (own, resumers),
        }
    }

    /// Runs `f` inside them, on any thread.
    pub(crate) fn enter<T>(&self, f: impl FnOnce() -> T) -> T {
        let _deadline = self.deadline.map(Entered::deadline);
        let _latch = self.cancelled.as_ref().map(Entered::latch);
        f()
    }
}
