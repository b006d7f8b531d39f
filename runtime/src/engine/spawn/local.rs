//! Values that each task has its own copy of.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use super::panics::{catch, log_panic};
use crate::engine::task::{Ambient, Local};

/// Declares values that each task has its own copy of, as [`thread_local!`] does for threads.
///
/// A copy is made at its first use, and dropped when the task ends. A generator has copies of its own,
/// and so has a plain thread. Unlike a thread-local, one may be borrowed across a wait.
///
/// ```
/// use std::cell::Cell;
///
/// withy::task_local! {
///     static REQUEST: Cell<u32> = Cell::new(0);
/// }
///
/// withy::run(|| {
///     REQUEST.set(7);
///     assert_eq!(withy::spawn(|| REQUEST.get()).join().unwrap(), 0);
///     assert_eq!(REQUEST.get(), 7);
/// });
/// ```
#[macro_export]
macro_rules! task_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);* $(;)?) => {
        $(
            $(#[$attribute])*
            $visibility static $name: $crate::task::LocalKey<$type> =
                $crate::task::LocalKey::new(|| $init);
        )*
    };
}

/// The key to a [`task_local!`](crate::task_local) value.
pub struct LocalKey<T: 'static> {
    init: fn() -> T,
}

impl<T> LocalKey<T> {
    /// A key whose values start as `init()`. It belongs in a `static`, where `task_local!` puts it.
    pub const fn new(init: fn() -> T) -> Self {
        Self { init }
    }

    /// Calls `f` with the caller's copy.
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        f(&self.find().unwrap_or_else(|| self.keep((self.init)())))
    }

    fn address(&'static self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline]
    fn find(&'static self) -> Option<Rc<T>> {
        Ambient::with(|ambient| {
            let locals = ambient.locals.borrow();
            locals.iter().find(|local| local.key == self.address())?.value.clone().downcast().ok()
        })
    }

    #[cold]
    fn keep(&'static self, value: T) -> Rc<T> {
        // The initialiser may have used the key itself.
        self.find().unwrap_or_else(|| {
            let value = Rc::new(value);
            let local = Local { key: self.address(), value: value.clone() };
            Ambient::with(|ambient| ambient.locals.borrow_mut().push(local));
            value
        })
    }

    /// Gives `update` the caller's copy and `value`, or makes a copy from `value` if it has none.
    fn set_with<V>(&'static self, value: V, make: fn(V) -> T, update: fn(&T, V)) {
        match self.find() {
            Some(copy) => update(&copy, value),
            None => drop(self.keep(make(value))),
        }
    }
}

impl<T> LocalKey<Cell<T>> {
    /// Sets the value, without running the initialiser.
    pub fn set(&'static self, value: T) {
        self.set_with(value, Cell::new, Cell::set);
    }

    /// A copy of the value.
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Takes the value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }

    /// Sets the value, and gives the old one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T> LocalKey<RefCell<T>> {
    /// Calls `f` with the value. It panics if that is mutably borrowed.
    pub fn with_borrow<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Calls `f` with the value, mutably. It panics if that is borrowed, as the methods below do.
    pub fn with_borrow_mut<R>(&'static self, f: impl FnOnce(&mut T) -> R) -> R {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Sets the value, without running the initialiser.
    pub fn set(&'static self, value: T) {
        self.set_with(value, RefCell::new, |cell, value| drop(cell.replace(value)));
    }

    /// Takes the value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }

    /// Sets the value, and gives the old one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}

impl<T> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

/// Drops the caller's locals, newest first. Their destructors may wait, and may make more.
#[inline]
pub(crate) fn drop_locals(owner: &dyn fmt::Display) {
    if Ambient::with(|ambient| !ambient.locals.borrow().is_empty()) {
        drop_each_local(owner);
    }
}

fn drop_each_local(owner: &dyn fmt::Display) {
    while let Some(local) = Ambient::with(|ambient| ambient.locals.borrow_mut().pop()) {
        if let Err(payload) = catch(|| drop(local)) {
            log_panic(format_args!("dropping a task-local of {owner}"), payload);
        }
    }
}
