//! A worker's ready deque: first in, first out.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::fiber::{Fiber, Footprint};
use super::placed::{Placed, Unstarted};
use super::shutdown::Hold;
use crate::engine::base::LeanArc;
use crate::engine::sys;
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
pub(super) struct ReadyDeque {
    deque: RefCell<VecDeque<Ready>>,
    /// The new tasks that must start here. A worker ends only when none is left. With a destructor, a
    /// task would be built on the stack and copied in, which costs a spawn and join a tenth.
    local: RefCell<VecDeque<ManuallyDrop<Unstarted>>>,
    /// The number of the first placed task that has no place in the deque yet.
    next_placed: Cell<u64>,
}

impl ReadyDeque {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.deque.borrow().len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub(super) fn push_back(&self, task: Rc<Fiber>) {
        self.deque.borrow_mut().push_back(Ready::Started(task));
    }

    #[inline]
    pub(super) fn push_front(&self, task: Rc<Fiber>) {
        self.deque.borrow_mut().push_front(Ready::Started(task));
    }

    #[inline(always)]
    pub(super) fn push_local(&self, task: Unstarted) {
        let task = ManuallyDrop::new(task);
        self.local.borrow_mut().push_back(task);
        self.deque.borrow_mut().push_back(Ready::Local);
    }

    /// Moves the local task at the back to the front, and puts `parent` behind it. Gives the number of
    /// tasks that have gone to the front.
    #[inline]
    pub(super) fn push_behind_child(&self, parent: Rc<Fiber>) -> usize {
        let mut deque = self.deque.borrow_mut();
        let Some(child) = deque.pop_back_if(|last| matches!(last, Ready::Local)) else {
            deque.push_back(Ready::Started(parent));
            return 0;
        };
        self.local.borrow_mut().rotate_right(1);
        deque.push_front(Ready::Started(parent));
        deque.push_front(child);
        2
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
    pub(super) fn move_to_front(&self, task: &Rc<Fiber>) -> bool {
        let mut deque = self.deque.borrow_mut();
        let place =
            deque.iter().position(|it| matches!(it, Ready::Started(it) if Rc::ptr_eq(it, task)));
        place.and_then(|place| deque.remove(place)).map(|task| deque.push_front(task)).is_some()
    }

    /// Takes out the last task, if it has started and is `wanted`.
    pub(super) fn pop_back_if(&self, wanted: impl FnOnce(&Fiber) -> bool) -> Option<Rc<Fiber>> {
        let is_wanted = |it: &mut Ready| matches!(it, Ready::Started(task) if wanted(task));
        match self.deque.borrow_mut().pop_back_if(is_wanted)? {
            Ready::Started(task) => Some(task),
            _ => None,
        }
    }

    /// Takes out up to `count` started tasks that are `wanted`, from among the last few.
    pub(super) fn take_from_back(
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

    /// With hundreds of connections, a task's memory has left the cache by its next request. This starts
    /// to load that of the task after the next, and the fiber of the one after that. It saves 6% of
    /// a small request at 1,000 connections.
    #[inline]
    pub(super) fn prefetch(&self) {
        let deque = self.deque.borrow();
        if let Some(Ready::Started(task)) = deque.get(2) {
            sys::prefetch(Rc::as_ptr(task).addr(), 5);
        }
        if let Some(Ready::Started(task)) = deque.get(1) {
            let Footprint { stack, socket, ambient, regions } = task.footprint.get();
            sys::prefetch(stack.wrapping_sub(64), 8);
            sys::prefetch(socket, 2);
            sys::prefetch(ambient, 5);
            sys::prefetch(regions, 2);
        }
    }

    /// Tasks that yield touch little but the top of their stack, and follow each other quickly, so this
    /// looks further ahead. It saves a quarter of a yield among 1,000 tasks.
    #[inline]
    pub(super) fn prefetch_after_yield(&self) {
        let deque = self.deque.borrow();
        if let Some(Ready::Started(task)) = deque.get(6) {
            sys::prefetch(Rc::as_ptr(task).addr(), 4);
        }
        if let Some(Ready::Started(task)) = deque.get(3) {
            sys::prefetch(task.footprint.get().stack.wrapping_sub(32), 3);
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
