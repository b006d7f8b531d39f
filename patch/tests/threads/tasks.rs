//! withy's own API, on virtual threads.

use std::cell::Cell;
use std::io::{ErrorKind, Read};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use withy::{Handle, Runtime};
use withy_harness::probes::{Flag, MS, panic_of, unwind, watched};
use withy_patch::VirtualThreads;

use crate::stage::*;

#[test]
fn every_way_to_spawn_starts_a_virtual_thread_but_a_local_child_shares_its_parents() {
    virtually(|| {
        let (own, handle) = (own_id(), Handle::current().unwrap());
        let is_another = move || {
            // A worker's own block would be another too, but would not have this name.
            let mut name = [0; 16];
            // SAFETY: the buffer has this length.
            unsafe { libc::pthread_getname_np(own_id(), name.as_mut_ptr().cast(), 16) };
            own_id() != own && name.starts_with(b"withy-virtual")
        };
        assert!(withy::spawn(is_another).join().unwrap());
        assert!(withy::scope(|scope| scope.spawn(is_another).join().unwrap()));
        assert!(withy::unblock(|| handle.spawn(is_another).unwrap().join().unwrap()));
        assert_eq!(withy::spawn_local(own_id).join().unwrap(), own);
    });
}

#[test]
fn a_local_child_that_outlives_its_parent_keeps_the_thread_locals() {
    thread_local!(static NUMBER: Cell<u32> = const { Cell::new(0) });
    virtually(|| {
        let (go, may_go) = withy::channel::bounded(1);
        let parent = withy::spawn(|| {
            NUMBER.set(9);
            withy::spawn_local(move || may_go.recv().map(|()| NUMBER.get()))
        });
        let child = parent.join().unwrap();
        withy::spawn(|| NUMBER.set(1)).join().unwrap();
        go.send(()).unwrap();
        assert_eq!(child.join().unwrap().unwrap(), 9);
    });
}

#[test]
fn a_timeout_ends_a_librarys_read() {
    virtually(|| {
        let (mut reader, _writer) = std::io::pipe().unwrap();
        let read = withy::with_timeout(Duration::from_millis(5), || reader.read(&mut [0]));
        assert_eq!(read.unwrap_err().kind(), ErrorKind::TimedOut);
    });
}

#[test]
fn a_cancel_does_not_end_the_wait_for_a_lock() {
    static LOCK: Mutex<u32> = Mutex::new(0);
    virtually(|| {
        let mut guard = LOCK.lock().unwrap();
        let (lock, until_it_waits) = watched(|| (*LOCK.lock().unwrap(), withy::is_cancelled()));
        let task = withy::spawn(lock);
        until_it_waits();
        task.cancel();
        withy_harness::assert_idle();
        *guard = 1;
        drop(guard);
        assert_eq!(task.join().unwrap(), (1, true));
    });
}

#[test]
fn a_wait_for_a_lock_does_not_use_up_the_wake_of_a_future() {
    virtually(|| {
        let (sender, receiver) = mpsc::channel();
        let mut sender = Some(sender);
        withy::block_on(std::future::poll_fn(|context| {
            let Some(sender) = sender.take() else { return std::task::Poll::Ready(()) };
            let waker = context.waker().clone();
            withy::spawn(move || {
                waker.wake();
                sender.send(())
            });
            receiver.recv().unwrap();
            std::task::Poll::Pending
        }))
        .unwrap();
    });
}

#[test]
fn virtual_time_covers_a_threads_sleep_and_stands_still_while_blocks_are_made() {
    on(VirtualThreads::new(Runtime::new().virtual_time(true)).adopt_threads(true), || {
        let (hour, start) = (Duration::from_secs(3600), withy::time::now());
        thread::scope(|scope| (0..CROWD).for_each(|_| drop(scope.spawn(|| thread::sleep(hour)))));
        assert_eq!(withy::time::now() - start, hour);
    });
}

#[test]
fn the_roots_panic_comes_out_of_run() {
    assert_eq!(panic_of(|| virtually(|| unwind("on purpose"))), "on purpose");
}

#[test]
fn while_a_task_waits_in_a_hook_no_other_runs_on_its_thread_locals() {
    virtually(|| {
        let (has_run, (sender, receiver)) = (Flag::default(), mpsc::channel());
        let flag = has_run.clone();
        withy::spawn(move || (thread::sleep(5 * MS), sender.send(())));
        let sibling = withy::spawn_local(move || flag.raise());
        receiver.recv().unwrap();
        assert!(!has_run.is_raised());
        sibling.join().unwrap();
    });
}
