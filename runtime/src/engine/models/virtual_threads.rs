//! Models of the gate, of turns on other threads, and of waking a task that has moved.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use loom::sync::mpsc;
use loom::thread::yield_now as let_threads_run;

use super::{Data, check, spawn, spawn_with};
use crate::engine::base::atomic::{AtomicBool, Ordering::Relaxed};
use crate::engine::spawn::{self, Options};
use crate::engine::stack::Stack;
use crate::engine::sys::model::pass_time;
use crate::engine::virtual_threads::{self, HandOff, Locals, PerRuntime, TlsBlock, VirtualTask};
use crate::engine::worker::{Hold, Seat, Settings, Shared, Unstarted, current};
use crate::{spawn_local, yield_now};

/// The model's thread-locals need only an address that is nobody else's.
struct Address;

// SAFETY: the model's thread pointer may be any number.
unsafe impl TlsBlock for Address {
    fn thread_pointer(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn begin(&self, _stack: Range<usize>) {}

    fn end(&self) {}
}

/// A virtual thread that is ready to be queued.
fn new_task(hold: Hold, f: impl FnOnce() + 'static) -> Unstarted {
    // SAFETY: it borrows nothing, and all of a model's threads are one real thread.
    let (task, _) = unsafe { spawn::new_task(Options::new(), f) };
    let virtual_task = Some(VirtualTask::on_block(Arc::new(Address)));
    Unstarted { task, stack: Stack::new(1 << 18).unwrap(), hold, virtual_task }
}

/// Runs virtual threads as `start/host.rs` does, but gives the root the watchdog's part.
fn run(workers: usize, root: impl FnOnce(HandOff) + 'static) {
    let locals = Locals::TlsBlocks(Box::new(|| Ok(Arc::new(Address))));
    let settings = Settings {
        workers,
        stack_size: 1 << 18,
        blocking_threads: (0, 1),
        virtual_time: false,
        may_spin: false,
        least_batch: None,
        virtual_threads: Some(PerRuntime::new(locals, workers, false)),
    };
    let runtime = Shared::new(settings).unwrap();
    let mut seats = Vec::from_iter((0..workers).map(|index| Seat::new(&runtime, index).unwrap()));
    let hand_off = HandOff::new(&runtime, &seats).unwrap();
    runtime.shutdown.hold_early(workers - 1);
    let others = Vec::from_iter(seats.drain(1..).map(|seat| spawn(|| current::run(seat, None))));
    let root = move || {
        root(hand_off);
        current::shared().unwrap().close();
    };
    current::run(seats.remove(0), Some(new_task(Hold::ByWorker, root)));
    others.into_iter().for_each(|worker| worker.join().unwrap());
    crate::engine::wait::wait_for_latch_regardless(
        &runtime.shutdown.over,
        crate::engine::task::Cause::Task.into(),
    );
    runtime.virtual_threads.as_ref().unwrap().close();
}

/// Starts a thread that takes the first worker's present turn for a long one.
fn start_watchdog(mut hand_off: HandOff) -> super::JoinHandle<()> {
    let worker = current::shared().unwrap().workers[0].clone();
    spawn(move || hand_off.check(&worker, worker.counts.switches.get(), Duration::MAX))
}

#[test]
fn a_stuck_worker_goes_on_with_a_spare_thread_and_its_task_comes_back() {
    check(2, || {
        run(1, |hand_off| {
            let (done, finished) = mpsc::channel();
            let task = crate::spawn(move || done.send(()).unwrap());
            let watchdog = start_watchdog(hand_off);
            finished.recv().unwrap();
            watchdog.join().unwrap();
            task.join().unwrap();
        });
    });
}

#[test]
fn whoever_wins_the_gate_sees_what_the_task_did_to_the_worker() {
    check(2, || {
        run(1, |hand_off| {
            let (watchdog, data) = (start_watchdog(hand_off), std::rc::Rc::new(Data::new(0)));
            // The data stands for the worker's own fields, which loom does not see.
            let (seen, runtime) = (data.clone(), current::shared().unwrap());
            let reader = new_task(Hold::Early, move || assert_eq!(seen.get(), 1));
            runtime.shutdown.hold_early(1);
            data.set(1);
            current::enqueue(&runtime, reader, true);
            watchdog.join().unwrap();
        });
    });
}

#[test]
fn a_task_misses_no_wake_and_has_its_block_to_itself_whenever_it_is_left_behind() {
    // It comes back either at the wait that the wake is for, or at a yield before that.
    for yields_first in [false, true] {
        check(2, move || {
            run(1, move |hand_off| {
                let (watchdog, data) = (start_watchdog(hand_off), std::rc::Rc::new(Data::new(0)));
                let shared = data.clone();
                let child = spawn_local(move || shared.set(2));
                spawn::waker().wake();
                watchdog.join().unwrap();
                data.set(1);
                yields_first.then(yield_now);
                spawn::park().unwrap();
                child.join().unwrap();
                assert_eq!(data.get(), 2);
            });
        });
    }
}

#[test]
fn a_wake_for_a_task_that_is_moving_or_has_moved_reaches_it() {
    check(2, || {
        run(2, |_| {
            let (runtime, is_done) = (current::shared().unwrap(), Arc::new(AtomicBool::new(false)));
            while !runtime.workers[1].mailbox.is_asleep() {
                let_threads_run();
            }
            // With this one ready too, the worker sheds the root at its second look.
            let neighbour = new_task(Hold::Early, || {
                pass_time(Duration::from_millis(1));
                yield_now();
            });
            runtime.shutdown.hold_early(1);
            current::enqueue(&runtime, neighbour, true);
            yield_now();
            let old_waker = spawn::waker();
            let waker = spawn_with(&is_done, |is_done| {
                is_done.store(true, Relaxed);
                old_waker.wake();
            });
            yield_now();
            assert_eq!(runtime.workers[1].virtual_threads.moves.get(), 1);
            while !is_done.load(Relaxed) {
                spawn::park().unwrap();
            }
            waker.join().unwrap();
        });
    });
}

#[test]
fn a_pinned_task_misses_no_wake_while_it_is_away() {
    check(2, || {
        run(1, |_| {
            let (is_done, waker) = (Arc::new(AtomicBool::new(false)), crate::task::waker());
            virtual_threads::pin().unwrap();
            let waker = spawn_with(&is_done, |is_done| {
                is_done.store(true, Relaxed);
                waker.wake();
            });
            while !is_done.load(Relaxed) {
                crate::task::park().unwrap();
            }
            waker.join().unwrap();
        });
    });
}

#[test]
fn the_tasks_of_a_pinned_virtual_thread_take_turns_on_its_kernel_thread() {
    check(2, || {
        run(1, |_| {
            let data = std::rc::Rc::new(Data::new(0));
            let shared = data.clone();
            let child = spawn_local(move || (shared.set(2), loom::thread::current().id()).1);
            data.set(1);
            let before = loom::thread::current().id();
            virtual_threads::pin().unwrap();
            assert_eq!(data.get(), 1);
            assert_ne!(loom::thread::current().id(), before);
            assert_eq!(child.join().unwrap(), loom::thread::current().id());
        });
    });
}
