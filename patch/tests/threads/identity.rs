//! Each virtual thread is a thread of its own, to whoever asks.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, mpsc};
use std::{io, mem, ptr, thread};

use withy_harness::probes::{Journal, OnDrop, on_drop, unwind};

use crate::stage::*;

type Destructor = OnDrop<Box<dyn FnOnce()>>;

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(7) };
    static AT_END: RefCell<Option<Destructor>> = const { RefCell::new(None) };
}

pub fn at_end(f: impl FnOnce() + 'static) {
    AT_END.set(Some(on_drop(Box::new(f))));
}

#[test]
fn tasks_on_one_worker_have_their_own_thread_locals_ids_and_errno() {
    virtually(|| {
        let (all_set, ids) = (Barrier::new(50), Mutex::new(HashSet::new()));
        let check = |number: usize| {
            NUMBER.set(number);
            ids.lock().unwrap().insert((thread::current().id(), own_id()));
            all_set.wait();
            // SAFETY: the pointer is to the caller's `errno`.
            unsafe { *libc::__errno_location() = number as i32 };
            withy::yield_now();
            assert_eq!((errno(), NUMBER.get()), (number as i32, number));
        };
        withy::scope(|scope| (0..50).for_each(|number| drop(scope.spawn(move || check(number)))));
        let (threads, pthreads): (HashSet<_>, HashSet<_>) =
            ids.into_inner().unwrap().into_iter().unzip();
        assert_eq!((threads.len(), pthreads.len()), (50, 50));
    });
}

#[test]
fn a_block_that_is_used_again_starts_fresh() {
    virtually(|| {
        let look = || {
            assert_eq!((errno(), NUMBER.replace(8)), (0, 7));
            assert!(AT_END.with_borrow(Option::is_none));
            at_end(|| ());
            // SAFETY: closing no descriptor only sets `errno`.
            unsafe { libc::close(-1) };
            (thread::current().id(), own_id())
        };
        let (threads, blocks): (HashSet<_>, HashSet<_>) =
            (0..200).map(|_| withy::spawn(look).join().unwrap()).unzip();
        assert_eq!(threads.len(), 200);
        assert!(blocks.len() < 200, "no block was used again");
    });
}

#[test]
fn thread_locals_are_destroyed_before_join_returns_and_may_wait() {
    virtually(|| {
        let (journal, (sender, receiver)) = (Journal::default(), mpsc::channel());
        let noting = journal.noting("destroyed");
        let task = withy::spawn(|| {
            at_end(move || {
                let () = receiver.recv().unwrap();
                noting();
            })
        });
        withy::spawn(move || sender.send(()));
        task.join().unwrap();
        assert_eq!(journal.events(), ["destroyed"]);
    });
}

#[test]
fn a_keys_destructor_runs_again_for_a_new_value_but_four_times_at_most() {
    static KEY: AtomicUsize = AtomicUsize::new(0);
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn set_again(value: *mut c_void) {
        CALLS.fetch_add(1, SeqCst);
        // SAFETY: the key is alive.
        unsafe { libc::pthread_setspecific(KEY.load(SeqCst) as _, value) };
    }
    // SAFETY: the key is this test's own, and its value is never read.
    both_ways(|| unsafe {
        let mut key = 0;
        assert_eq!(libc::pthread_key_create(&mut key, Some(set_again)), 0);
        KEY.store(key as usize, SeqCst);
        for _ in 0..20 {
            let set = move || {
                assert!(libc::pthread_getspecific(key).is_null());
                libc::pthread_setspecific(key, ptr::dangling())
            };
            assert_eq!(thread::spawn(set).join().unwrap(), 0);
            assert_eq!(CALLS.swap(0, SeqCst), 4);
        }
    });
}

#[test]
fn a_thread_that_waits_while_it_unwinds_is_the_only_one_that_panics() {
    both_ways(|| {
        let (mut reader, mut writer) = io::pipe().unwrap();
        let (sender, unwinding) = mpsc::channel();
        let panicker = thread::spawn(move || {
            let _waits = on_drop(|| {
                sender.send(None).unwrap();
                let text = io::read_to_string(&mut reader);
                sender.send(Some((text.ok(), thread::panicking()))).unwrap();
            });
            unwind("on purpose");
        });
        assert_eq!(unwinding.recv().unwrap(), None);
        assert!(!thread::panicking());
        io::Write::write_all(&mut writer, b"go on").unwrap();
        drop(writer);
        assert_eq!(unwinding.recv().unwrap(), Some((Some("go on".to_owned()), true)));
        assert!(panicker.join().is_err());
    });
}

/// The stack of `thread`, as pthreads report it.
pub fn stack_of(thread: libc::pthread_t) -> std::ops::Range<usize> {
    // SAFETY: the first call fills in the attributes.
    unsafe {
        let (mut attributes, mut start, mut len) = (mem::zeroed(), ptr::null_mut(), 0);
        assert_eq!(libc::pthread_getattr_np(thread, &mut attributes), 0);
        libc::pthread_attr_getstack(&attributes, &mut start, &mut len);
        libc::pthread_attr_destroy(&mut attributes);
        start.addr()..start.addr() + len
    }
}

#[test]
fn the_stack_bounds_are_those_of_the_stack_in_use() {
    let is_within = || stack_of(own_id()).contains(&ptr::from_ref(&Cell::new(0)).addr());
    virtually(move || {
        assert!(is_within());
        assert!(withy::spawn(is_within).join().unwrap());
        assert!(withy::spawn_local(is_within).join().unwrap());
    });
}

#[test]
fn a_recursive_mutex_tells_virtual_threads_apart() {
    // SAFETY: the mutex is initialised, outlives both threads, and is unlocked by its owner.
    both_ways(|| unsafe {
        let mutex = &Cell::new(libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP);
        let address = mutex.as_ptr().expose_provenance();
        let try_lock =
            move || libc::pthread_mutex_trylock(ptr::with_exposed_provenance_mut(address));
        assert_eq!([try_lock(), try_lock()], [0, 0]);
        assert_eq!(thread::spawn(try_lock).join().unwrap(), libc::EBUSY);
        assert_eq!([0, 0].map(|_| libc::pthread_mutex_unlock(mutex.as_ptr())), [0, 0]);
    });
}

#[test]
fn sched_getcpu_names_the_processor_that_runs_the_caller() {
    // SAFETY: zeros are an empty set, and each call is given its size.
    adopting_alone(|| unsafe {
        let (mut allowed, size) = (mem::zeroed(), size_of::<libc::cpu_set_t>());
        assert_eq!(libc::sched_getaffinity(0, size, &mut allowed), 0);
        for processor in (0..8 * size).filter(|&it| libc::CPU_ISSET(it, &allowed)).take(4) {
            let mut only = mem::zeroed();
            libc::CPU_SET(processor, &mut only);
            assert_eq!(libc::sched_setaffinity(0, size, &only), 0);
            assert_eq!(libc::sched_getcpu(), processor as i32);
        }
    });
}

#[test]
fn a_backtrace_names_the_callers() {
    #[inline(never)]
    fn function_to_find() -> String {
        std::hint::black_box(Backtrace::force_capture()).to_string()
    }
    let trace = adopting(1, || thread::spawn(function_to_find).join().unwrap());
    assert!(trace.contains("function_to_find"), "{trace}");
}

#[test]
fn a_generator_that_a_destructor_starts_is_not_resumed_after_the_next() {
    thread_local! {
        static KEPT: RefCell<Option<withy::Generator<()>>> = const { RefCell::new(None) };
        static BORROWED: RefCell<Option<Destructor>> = const { RefCell::new(None) };
    }
    both_ways(|| {
        let journal = Journal::default();
        let (destroyed, resumed) = (journal.noting("destroyed"), journal.noting("resumed"));
        let borrow = || {
            let body = |out: &withy::Yielder<()>| BORROWED.with(|_| (out.emit(()), resumed()).0);
            let mut generator = withy::Generator::new(body);
            generator.next();
            KEPT.set(Some(generator));
        };
        // They are destroyed in the reverse order.
        let set_up =
            || (KEPT.set(None), BORROWED.set(Some(on_drop(Box::new(destroyed)))), at_end(borrow));
        thread::spawn(set_up).join().unwrap();
        assert_eq!(journal.events(), ["destroyed"]);
    });
}
