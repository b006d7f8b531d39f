//! Something that happens once, such as a cancel or the end of a task, and those who watch for it.
//!
//! Setting a latch and starting to watch it take the same lock, so a watcher either sees that it is
//! set or is told.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use crate::engine::base::atomic::{AtomicU8, Ordering};
use crate::engine::base::{Mutex, MutexGuard, Ticket, WaitList, const_unless_loom};

/// Why a latch was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    /// For latches that cancel nothing.
    Done = 1,
    Deadline,
    Token,
    Task,
    Scope,
    ScopePanicked,
    Shutdown,
    Unwinding,
    GeneratorDropped,
}

enum Watcher {
    Waker(Waker),
    /// An inner region's latch, which is set for the same reason.
    Latch(Arc<Latch>),
}

pub(crate) struct Latch {
    /// A `Reason`, or 0.
    reason: AtomicU8,
    watchers: Mutex<WaitList<Watcher>>,
}

impl Default for Latch {
    // A constant is stored in place, where the derived form is built aside and copied.
    #[inline]
    fn default() -> Self {
        const_unless_loom!({
            Self { reason: AtomicU8::new(0), watchers: Mutex::new(WaitList::new()) }
        })
    }
}

impl Latch {
    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.reason.load(Ordering::Acquire) != 0
    }

    #[inline]
    pub(crate) fn reason(&self) -> Option<Reason> {
        use Reason::*;
        #[rustfmt::skip]
        const ALL: [Reason; 9] =
            [Done, Deadline, Token, Task, Scope, ScopePanicked, Shutdown, Unwinding, GeneratorDropped];
        Some(ALL[usize::from(self.reason.load(Ordering::Acquire).checked_sub(1)?)])
    }

    /// Sets it and tells its watchers, unless it is set already.
    pub(crate) fn set(&self, reason: Reason) {
        let Some(mut watchers) = self.mark(reason) else { return };
        let count = watchers.len();
        match watchers.pop_inline_if(|it| count == 1 && matches!(it, Watcher::Waker(_))) {
            Some(Watcher::Waker(only)) => {
                drop(watchers);
                only.wake();
            }
            _ if count == 0 => {}
            _ => tell_all(watchers, reason),
        }
    }

    /// Sets it, and gives its watchers to be told, unless it is set already.
    fn mark(&self, reason: Reason) -> Option<MutexGuard<'_, WaitList<Watcher>>> {
        let watchers = self.watchers.lock();
        (!self.is_set()).then(|| {
            self.reason.store(reason as u8, Ordering::Release);
            watchers
        })
    }

    /// Has this latch wake `waker`, or gives the reason if it is too late for that.
    #[inline(always)]
    pub(crate) fn watch(&self, waker: Waker) -> Result<Ticket, Reason> {
        self.add(|| Watcher::Waker(waker))
    }

    #[inline(always)]
    fn add(&self, watcher: impl FnOnce() -> Watcher) -> Result<Ticket, Reason> {
        let mut watchers = self.watchers.lock();
        match self.reason() {
            None => Ok(watchers.push_with(watcher)),
            Some(reason) => Err(reason),
        }
    }

    /// Has this latch set `inner`, now or later.
    pub(crate) fn link(&self, inner: &Arc<Latch>) -> Option<Ticket> {
        self.add(|| Watcher::Latch(inner.clone())).map_err(|reason| inner.set(reason)).ok()
    }

    #[inline]
    pub(crate) fn unwatch(&self, ticket: Ticket) {
        if !self.is_set() {
            let watcher = self.watchers.lock().remove(ticket);
            drop(watcher);
        }
    }
}

/// Scopes nest to any depth, so this does not recurse.
#[inline(never)]
fn tell_all(mut watchers: MutexGuard<'_, WaitList<Watcher>>, reason: Reason) {
    let mut lists = vec![mem::take(&mut *watchers)];
    drop(watchers);
    while let Some(list) = lists.last_mut() {
        match list.pop() {
            Some(Watcher::Waker(waker)) => waker.wake(),
            Some(Watcher::Latch(inner)) => {
                lists.extend(inner.mark(reason).map(|mut watchers| mem::take(&mut *watchers)));
            }
            None => drop(lists.pop()),
        }
    }
}
