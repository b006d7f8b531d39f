//! Nothing is resumed once its thread's thread-locals may be gone: it could hold a borrow of one.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{process, thread};

use withy::{Generator, Runtime, sleep, spawn_local, unblock, yield_now};
use withy_harness::alone;
use withy_harness::probes::*;
use withy_harness::system::exit_at_once;
#[cfg(unix)]
use withy_harness::system::fork;

type Destructor = OnDrop<Box<dyn FnOnce()>>;

thread_local! {
    /// Its destructor is the code under test.
    static AT_EXIT: RefCell<Option<Destructor>> = const { RefCell::new(None) };
    static BORROWED: OnDrop<fn()> = on_drop(|| BORROWED_IS_GONE.store(true, SeqCst));
}

static BORROWED_IS_GONE: AtomicBool = AtomicBool::new(false);

fn at_thread_exit(f: impl FnOnce() + 'static) {
    AT_EXIT.set(Some(on_drop(Box::new(f))));
}

/// The first uses of thread-locals, whose order decides that of their destructors.
const USE_KEEPER: fn() = || AT_EXIT.with(|_| ());
const USE_BORROWED: fn() = || BORROWED.with(|_| ());
const USE_GENERATOR: fn() = || assert_eq!(Generator::new(|out| out.emit(())).count(), 1);
const USE_RUNTIME: fn() = || withy::run(|| ());

/// On a new thread: makes the `first` uses, takes a generator's first item, makes the `then` uses, and
/// takes its second, during which it borrows a thread-local. The thread's end must not resume it.
fn assert_never_resumed(first: &'static [fn()], then: &'static [fn()]) {
    let ends: [fn(Generator<()>) -> bool; 2] =
        [|mut kept| kept.next().is_none(), |kept| (drop(kept), true).1];
    for end in ends {
        let journal = Journal::default();
        let (resumed, noted) = (journal.noting("resumed"), journal.clone());
        let work = move || {
            first.iter().for_each(|first_use| first_use());
            let mut kept = Generator::new(|out| {
                out.emit(())?;
                BORROWED.with(|_| (out.emit(()), resumed()).0)
            });
            kept.next().unwrap();
            then.iter().for_each(|first_use| first_use());
            kept.next().unwrap();
            at_thread_exit(move || noted.note(end(kept)));
        };
        thread::spawn(work).join().unwrap();
        assert_eq!(journal.events(), ["true"]);
    }
}

#[test]
fn a_suspended_generator_is_not_resumed_after_a_thread_local_that_it_borrows_is_destroyed() {
    alone(|| {
        assert_never_resumed(&[USE_KEEPER], &[]);
        assert_never_resumed(&[USE_KEEPER, USE_BORROWED], &[]);
        assert_never_resumed(&[USE_KEEPER, USE_GENERATOR], &[]);
        assert_never_resumed(&[USE_GENERATOR, USE_KEEPER], &[]);
        assert_never_resumed(&[USE_RUNTIME, USE_KEEPER], &[]);
        assert_never_resumed(&[], &[USE_KEEPER]);
        exit_at_once(0);
    });
}

#[test]
fn a_suspended_generator_is_not_resumed_by_the_destructor_of_any_thread_local_that_it_could_borrow()
{
    alone(|| {
        assert_never_resumed(&[USE_BORROWED, USE_KEEPER], &[]);
        assert_never_resumed(&[USE_BORROWED, USE_GENERATOR, USE_KEEPER], &[]);
        exit_at_once(0);
    });
}

/// Exits beside tasks that are ready, asleep and not started. None may run once `BORROWED` has gone.
fn exit_among_neighbours(prepare: fn()) {
    fn assert_borrow_is_alive() {
        if BORROWED_IS_GONE.load(SeqCst) {
            eprintln!("a task ran after `exit` had destroyed a thread-local");
            exit_at_once(2);
        }
    }
    // The first stops yielding in the end, so that the worker can be seen to sleep.
    let yield_often = || {
        (0..100).for_each(|_| (yield_now(), assert_borrow_is_alive()).0);
        sleep(MS).unwrap();
    };
    let waits: [fn(); 2] = [yield_often, || sleep(MS).unwrap()];
    for wait in waits {
        waiting::<()>(move || {
            BORROWED.with(|_| {
                loop {
                    wait();
                    assert_borrow_is_alive();
                }
            })
        });
    }
    prepare();
    spawn_local(assert_borrow_is_alive);
    process::exit(3);
}

/// Has the thread's end make every kind of wait, and then end the process with success.
fn wait_at_exit() {
    at_thread_exit(|| {
        yield_now();
        sleep(3 * MS).unwrap();
        assert_eq!(unblock(|| 7), 7);
        time_out_on_a_socket();
        let (sender, receiver) = withy::sync::mpsc::channel();
        assert_eq!(woken_by_thread(|| sender.send(7).unwrap(), || receiver.recv()), Ok(7));
        exit_at_once(0);
    });
}

/// Calls `exit` on the first worker, on another, and in a generator, each in a process of its own.
#[cfg(unix)]
fn exit_from_each_place(before_run: fn(), in_task: fn()) {
    alone(move || {
        let exit = move || exit_among_neighbours(in_task);
        fork(|| (before_run(), withy::run(exit)).1).join();
        let in_generator = move || Generator::new(move |out| (exit(), out.emit(())).1).next();
        fork(|| (before_run(), withy::run(in_generator)).0).join();
        let elsewhere = move || spawn_elsewhere(move || (before_run(), exit())).join().unwrap();
        fork(|| drop(Runtime::new().workers(2).run(elsewhere))).join();
    });
}

#[test]
#[cfg(unix)] // It forks.
fn exit_resumes_no_task_when_the_oldest_thread_local_waits() {
    exit_from_each_place(wait_at_exit, || ());
}

#[test]
#[cfg(unix)] // It forks.
fn the_first_thread_local_that_exit_destroys_may_wait() {
    exit_from_each_place(|| (), wait_at_exit);
}
