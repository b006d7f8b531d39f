//! `task_local!`.

use std::any::Any;
use std::cell::{Cell, RefCell};

use withy::{scope, sleep, spawn, task_local, yield_now};
use withy_harness::probes::*;
use withy_harness::{everywhere, on_each_runtime};

task_local! {
    static NUMBER: Cell<u32> = Cell::new(1);
    static WORDS: RefCell<Vec<&'static str>> = RefCell::new(vec!["first"]);
    static OLDER: Cell<Option<Box<dyn Any>>> = panic!("`set` runs no initialiser");
    static NEWER: RefCell<Option<Box<dyn Any>>> = panic!("`set` runs no initialiser");
}

#[test]
fn each_task_has_its_own_copy_and_may_borrow_it_across_a_wait() {
    on_each_runtime(|| {
        NUMBER.set(100);
        let body = |number| {
            assert_eq!(NUMBER.replace(number), 1);
            WORDS.with_borrow_mut(|words| (yield_now(), words.push("second")));
            assert_eq!((NUMBER.get(), WORDS.take()), (number, vec!["first", "second"]));
        };
        scope(|scope| (2..8).for_each(|number| drop(scope.spawn(move || body(number)))));
        assert_eq!(NUMBER.get(), 100);
    });
}

#[test]
fn the_methods_are_those_of_a_thread_local() {
    everywhere(|| {
        assert_eq!([NUMBER.take(), NUMBER.replace(5), NUMBER.with(Cell::get)], [1, 0, 5]);
        NUMBER.set(6);
        assert_eq!(NUMBER.get(), 6);
        assert_eq!(WORDS.replace(vec![]), ["first"]);
        WORDS.set(vec!["a", "b"]);
        assert_eq!(WORDS.with_borrow(Vec::len), 2);
    });
}

#[test]
fn locals_are_dropped_newest_first_before_join_returns_though_one_waits_and_one_panics() {
    on_each_runtime(|| {
        let journal = Journal::default();
        let (older, newer) = (journal.noting("older"), journal.noting("newer"));
        let task = spawn(|| {
            OLDER.set(Some(Box::new(on_drop(|| drop(sleep(MS).map(|()| older()))))));
            NEWER.set(Some(Box::new(on_drop(|| (newer(), unwind("in a local")).1))));
            unwind("in the task");
        });
        assert_eq!(panic_in(task.join()), "in the task");
        assert_eq!(journal.events(), ["newer", "older"]);
    });
}
