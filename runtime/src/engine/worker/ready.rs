//! A worker's ready deque. A task joins it at the back, unless it has had to wait for something other than
//! its turn: a stolen one, a sleeper after a hand-off, and one whose turn goes on after a batch or after a wait in
//! a panic hook.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::fiber::{Fiber, Unstarted};
use super::placed::Placed;
use super::shutdown::Hold;
use crate::engine::base::LeanArc;
use crate::engine::task::Header;

/// One place in the deque. A task that has not started is kept elsewhere, so that a place is small.
pub(super) enum Ready {
    Started(Rc<Fiber>),
    /// The first of `ReadyDeque::local`.
    Local,
    /// The task with this number in the worker's `Placed`, unless another worker has stolen it.
    Placed(u64),
}

#[derive(Default)]
pub(crate) struct ReadyDeque {
    deque: RefCell<VecDeque<Ready>>,
    /// The new tasks that must start here. A worker ends only when none is left. With a destructor, a
    /// task would be built on the stack and copied in, which costs a spawn and join a tenth.
    local: RefCell<VecDeque<ManuallyDrop<Unstarted>>>,
    /// The number of the first placed task that has no place in the deque yet.
    next_placed: Cell<u64>,
}

impl ReadyDeque {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.deque.borrow().len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub(crate) fn push_back(&self, task: Rc<Fiber>) {
        self.deque.borrow_mut().push_back(Ready::Started(task));
    }

    #[inline]
    pub(crate) fn push_front(&self, task: Rc<Fiber>) {
        self.deque.borrow_mut().push_front(Ready::Started(task));
    }

    #[inline(always)]
    pub(super) fn push_local(&self, task: Unstarted) {
        let task = ManuallyDrop::new(task);
        self.local.borrow_mut().push_back(task);
        self.deque.borrow_mut().push_back(Ready::Local);
    }

    /// A stolen task goes first: it has waited long enough, and nobody could steal it from here.
    pub(super) fn push_stolen(&self, task: Unstarted) {
        self.local.borrow_mut().push_front(ManuallyDrop::new(task));
        self.deque.borrow_mut().push_front(Ready::Local);
    }

    /// Gives a place to each of the worker's placed tasks that has none.
    pub(super) fn push_placed(&self, placed: &Placed) {
        let numbers = placed.numbers();
        let new = self.next_placed.replace(numbers.end).max(numbers.start)..numbers.end;
        self.deque.borrow_mut().extend(new.map(Ready::Placed));
    }

    #[inline]
    pub(super) fn pop_front(&self) -> Option<Ready> {
        self.deque.borrow_mut().pop_front()
    }

    #[inline(always)]
    pub(super) fn pop_local(&self) -> Option<Unstarted> {
        self.local.borrow_mut().pop_front().map(ManuallyDrop::into_inner)
    }

    pub(super) fn starts_with_placed(&self) -> bool {
        matches!(self.deque.borrow().front(), Some(Ready::Placed(_)))
    }

    /// Makes `task` the next to run, if it is ready, and says whether it is.
    pub(crate) fn move_to_front(&self, task: &Rc<Fiber>) -> bool {
        let mut deque = self.deque.borrow_mut();
        let place =
            deque.iter().position(|it| matches!(it, Ready::Started(it) if Rc::ptr_eq(it, task)));
        place.and_then(|place| deque.remove(place)).map(|task| deque.push_front(task)).is_some()
    }

    /// Takes out the last task, if it has started and is `wanted`.
    pub(crate) fn pop_back_if(&self, wanted: impl FnOnce(&Fiber) -> bool) -> Option<Rc<Fiber>> {
        let is_wanted = |it: &mut Ready| matches!(it, Ready::Started(task) if wanted(task));
        match self.deque.borrow_mut().pop_back_if(is_wanted)? {
            Ready::Started(task) => Some(task),
            _ => None,
        }
    }

    /// Takes out up to `count` started tasks that are `wanted`, from among the last few.
    pub(crate) fn take_from_back(
        &self,
        count: usize,
        wanted: impl Fn(&Fiber) -> bool,
    ) -> Vec<Rc<Fiber>> {
        let (mut deque, mut taken) = (self.deque.borrow_mut(), Vec::new());
        for place in (0..deque.len()).rev().take(8 * count) {
            if taken.len() < count
                && matches!(&deque[place], Ready::Started(task) if wanted(task))
                && let Some(Ready::Started(task)) = deque.remove(place)
            {
                taken.push(task);
            }
        }
        taken
    }

    /// Calls `f` with the task at this place, if that has started.
    #[inline]
    pub(super) fn peek(&self, place: usize, f: impl FnOnce(&Rc<Fiber>)) {
        if let Some(Ready::Started(task)) = self.deque.borrow().get(place) {
            f(task);
        }
    }

    /// The tasks that must start here.
    pub(super) fn local_headers(&self) -> Vec<LeanArc<Header>> {
        self.local.borrow().iter().map(|new| new.task.header().clone()).collect()
    }

    pub(super) fn for_each_local_hold(&self, f: impl FnMut(&mut Hold)) {
        self.local.borrow_mut().iter_mut().map(|new| &mut new.hold).for_each(f);
    }

    pub(super) fn shrink(&self) {
        self.deque.borrow_mut().shrink_to_fit();
        self.local.borrow_mut().shrink_to_fit();
    }
}
