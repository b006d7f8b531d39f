//! The regions that one coroutine is inside of, kept so that any depth costs the same to check.
//!
//! Deadlines fold into the nearest. Latches form a stack, of which only the top few are *visible*: a
//! shield hides those below it, and so does a *summary*, a latch that each of those would set.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use crate::engine::base::Ticket;
use crate::engine::wake::{Latch, Reason};

const MOST_VISIBLE: usize = 8;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Shield {
    #[default]
    None,
    Plain,
    /// It was entered while the thread counted as panicking, maybe for another task.
    DuringPanic,
    /// It was entered while this task was unwinding.
    DuringUnwind,
}

/// What a region saves as it begins, and restores as it ends.
#[derive(Clone, Copy, Default)]
pub(crate) struct View {
    pub(crate) deadline: Option<Instant>,
    pub(crate) shield: Shield,
    first_visible: usize,
    len: usize,
}

pub(crate) struct Regions {
    view: Cell<View>,
    latches: RefCell<Vec<Entry>>,
}

impl Default for Regions {
    // A constant is stored in place, where the derived form is built aside and copied.
    #[inline]
    fn default() -> Self {
        const {
            let view = View { deadline: None, shield: Shield::None, first_visible: 0, len: 0 };
            Self { view: Cell::new(view), latches: RefCell::new(Vec::new()) }
        }
    }
}

struct Entry {
    latch: Arc<Latch>,
    /// A latch is watched from the first wait inside its region.
    watch: Option<Ticket>,
    /// What sets it, if it is a summary.
    _links: Links,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.watch.inspect(|ticket| self.latch.unwatch(*ticket));
    }
}

/// Outer latches that set an inner one, until this is dropped.
#[derive(Default)]
pub(crate) struct Links(Vec<(Arc<Latch>, Ticket)>);

impl Drop for Links {
    fn drop(&mut self) {
        self.0.iter().for_each(|(latch, ticket)| latch.unwatch(*ticket));
    }
}

impl Regions {
    #[inline]
    pub(super) fn has_allocated(&mut self) -> bool {
        self.latches.get_mut().capacity() > 0
    }

    #[inline]
    pub(crate) fn view(&self) -> View {
        self.view.get()
    }

    /// Where the list of latches is, for prefetching.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.latches.borrow().as_ptr().addr()
    }

    /// Whether there is no deadline, and each visible latch is watched and not set.
    #[inline]
    pub(crate) fn is_clear(&self) -> bool {
        let View { deadline, first_visible, len, .. } = self.view();
        let is_clear = |it: &Entry| it.watch.is_some() && !it.latch.is_set();
        deadline.is_none()
            && (first_visible == len || self.latches.borrow()[first_visible..].iter().all(is_clear))
    }

    #[inline]
    pub(crate) fn enter_deadline(&self, deadline: Instant) {
        let view = self.view();
        let deadline = Some(view.deadline.map_or(deadline, |outer| outer.min(deadline)));
        self.view.set(View { deadline, ..view });
    }

    #[inline]
    pub(crate) fn enter_shield(&self, shield: Shield) {
        let len = self.view().len;
        self.view.set(View { deadline: None, shield, first_visible: len, len });
    }

    #[inline]
    pub(crate) fn enter_latch(&self, latch: Arc<Latch>) {
        if self.view().len - self.view().first_visible == MOST_VISIBLE {
            self.summarise();
        }
        self.push(latch, Links::default());
    }

    #[cold]
    fn summarise(&self) {
        let summary = Arc::default();
        let links = self.link(&summary);
        self.view.set(View { first_visible: self.view().len, ..self.view() });
        self.push(summary, links);
    }

    #[inline]
    fn push(&self, latch: Arc<Latch>, links: Links) {
        self.latches.borrow_mut().push(Entry { latch, watch: None, _links: links });
        self.view.set(View { len: self.view().len + 1, ..self.view() });
    }

    /// Leaves every region that was entered since `view`.
    #[inline]
    pub(crate) fn leave(&self, view: View) {
        if self.view.replace(view).len > view.len {
            self.latches.borrow_mut().truncate(view.len);
        }
    }

    /// Has each visible latch set `inner`.
    pub(crate) fn link(&self, inner: &Arc<Latch>) -> Links {
        let visible = &self.latches.borrow()[self.view().first_visible..];
        Links(
            visible
                .iter()
                .filter_map(|it| Some((it.latch.clone(), it.latch.link(inner)?)))
                .collect(),
        )
    }

    /// Why the outermost visible latch that is set was set. With a `nudger`, it first has them all watched.
    #[inline]
    pub(crate) fn reason(&self, nudger: Option<fn() -> Waker>) -> Option<Reason> {
        let View { first_visible, len, .. } = self.view();
        if first_visible == len {
            return None;
        }
        self.latches.borrow_mut()[first_visible..].iter_mut().find_map(
            |Entry { latch, watch, .. }| {
                if let (None, Some(nudger)) = (*watch, nudger) {
                    *watch = latch.watch(nudger()).ok();
                }
                latch.reason()
            },
        )
    }

    /// For a generator, whose next wait may be another task's.
    pub(crate) fn unwatch_all(&self) {
        for Entry { latch, watch, .. } in self.latches.borrow_mut().iter_mut() {
            watch.take().inspect(|ticket| latch.unwatch(*ticket));
        }
    }

    /// Frees the room for latches, if none is in use.
    pub(crate) fn shrink(&self) {
        self.latches.borrow_mut().shrink_to_fit();
    }
}
