//! A worker's virtual threads that are running on threads which it has left. See `gate`.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::fiber::Fiber;
use super::shared::OutsideWork;

#[derive(Default)]
pub(super) struct LeftBehind {
    /// By the thread pointer of the task's block.
    absences: RefCell<HashMap<usize, Absence>>,
    has_any: Cell<bool>,
}

struct Absence {
    /// The ready tasks that share its block. Two threads must not run on one.
    held_back: Vec<Rc<Fiber>>,
    /// Virtual time waits for it, and it is no deadlock.
    _work: OutsideWork,
}

impl LeftBehind {
    pub(super) fn len(&self) -> usize {
        self.absences.borrow().len()
    }

    pub(super) fn add(&self, task: &Fiber, work: OutsideWork) {
        let absence = Absence { held_back: Vec::new(), _work: work };
        self.absences.borrow_mut().insert(task.thread_pointer.get(), absence);
        self.has_any.set(true);
    }

    /// Gives the tasks that were held back for it.
    pub(super) fn remove(&self, task: &Fiber) -> Vec<Rc<Fiber>> {
        let absence = self.absences.borrow_mut().remove(&task.thread_pointer.get());
        self.has_any.set(self.len() > 0);
        absence.expect("only a task that was left behind comes back").held_back
    }

    /// Gives a ready task back if it may run, and otherwise keeps it.
    #[inline]
    pub(super) fn admit(&self, task: Rc<Fiber>) -> Option<Rc<Fiber>> {
        if self.has_any.get() { self.admit_if_block_is_free(task) } else { Some(task) }
    }

    #[cold]
    fn admit_if_block_is_free(&self, task: Rc<Fiber>) -> Option<Rc<Fiber>> {
        let mut absences = self.absences.borrow_mut();
        let Some(absence) = absences.get_mut(&task.thread_pointer.get()) else { return Some(task) };
        absence.held_back.push(task);
        None
    }
}
