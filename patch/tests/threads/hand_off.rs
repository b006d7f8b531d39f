//! A virtual thread that holds its worker is left behind, and the worker goes on.

use std::cell::Cell;
use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{hint, thread};

use log::LevelFilter;
use withy::{Handle, Runtime, sleep, spawn, spawn_local, time, yield_now};
use withy_harness::probes::*;
use withy_harness::system::context_switches_of_sleepers;
use withy_harness::{alone, capture_logs, threads, wait_until};
use withy_patch::{VirtualThreads, unpatched};

use crate::stage::*;

/// Waits in a call that no hook sees.
fn hold_worker_until(flag: &Flag) {
    unpatched(|| flag.block());
}

/// Returns once the caller's worker has gone on without it.
fn get_left_behind() {
    unpatched(|| block_until(|| metrics().tasks_left_behind > 0));
}

/// Starts a task that holds its worker until the flag is raised, and then calls `then`.
fn stuck<T: Send + 'static>(
    then: impl FnOnce() -> T + Send + 'static,
) -> (Flag, withy::JoinHandle<T>) {
    let (release, started) = (Flag::default(), Flag::default());
    let (released, start) = (release.clone(), started.clone());
    let task = named("stuck").spawn(move || {
        start.raise();
        hold_worker_until(&released);
        then()
    });
    started.wait();
    (release, task.unwrap())
}

#[test]
fn timers_and_sockets_are_served_beside_a_task_that_computes() {
    virtually(|| {
        let (done, (near, far)) = (Flag::default(), socket_pair());
        withy::scope(|scope| {
            scope.spawn(|| {
                while !done.is_raised() {
                    hint::spin_loop()
                }
            });
            scope.spawn(|| (&far).write_all(b"!").unwrap());
            (&near).read_exact(&mut [0]).unwrap();
            sleep(MS).unwrap();
            done.raise();
        });
        assert!(metrics().hand_offs > 0);
    });
}

#[test]
fn a_timer_does_not_wait_for_a_whole_burst_of_long_turns() {
    const BURST: usize = 100;
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    virtually(|| {
        let (go, release) = (withy::CancelToken::new(), Flag::default());
        let started_first = withy::scope(|scope| {
            for _ in 0..BURST {
                scope.spawn(|| {
                    go.cancelled().unwrap();
                    STARTED.fetch_add(1, SeqCst);
                    hold_worker_until(&release);
                });
            }
            yield_now();
            let due = time::now() + 200 * MS;
            let sleeper = spawn(move || time::sleep_until(due).map(|()| STARTED.load(SeqCst)));
            time::sleep_until(due - 5 * MS).unwrap();
            go.cancel();
            let started_first = sleeper.join().unwrap().unwrap();
            release.raise();
            started_first
        });
        assert!(started_first < BURST);
    });
}

#[test]
fn hand_off_needs_no_stall_warning_and_causes_none() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        for after in [None, Some(SECOND)] {
            on(VirtualThreads::new(Runtime::new().stall_warning(after)), move || {
                let (release, task) = stuck(|| ());
                sleep(after.unwrap_or_default() * 3 / 2).unwrap();
                release.raise();
                task.join().unwrap();
            });
        }
        assert_eq!(logs_with("stuck"), [""; 0]);
    });
}

#[test]
fn a_task_comes_back_with_its_thread_locals_and_its_identity() {
    thread_local!(static NUMBER: Cell<u32> = const { Cell::new(0) });
    virtually(|| {
        NUMBER.set(7);
        let (id, kernel_thread) = (thread::current().id(), rustix::thread::gettid());
        get_left_behind();
        assert_eq!(rustix::thread::gettid(), kernel_thread);
        yield_now();
        assert_ne!(rustix::thread::gettid(), kernel_thread);
        assert_eq!((NUMBER.get(), thread::current().id()), (7, id));
    });
}

#[test]
fn every_kind_of_call_works_while_left_behind() {
    let calls: [fn(); 7] = [
        || assert_eq!(spawn(|| 3).join().unwrap(), 3),
        || assert_eq!(spawn_local(own_id).join().unwrap(), own_id()),
        || assert_eq!(withy::unblock(|| 3), 3),
        || assert_eq!(withy::Generator::new(|out| out.emit(3)).next(), Some(3)),
        || assert!(withy::with_timeout(MS, || sleep(HOUR)).unwrap_err().is_timeout()),
        || assert_says(Handle::current().unwrap().dump(), &["\"root\""]),
        time_out_on_a_socket,
    ];
    virtually(move || {
        for call in calls {
            get_left_behind();
            call();
            yield_now();
        }
    });
}

#[test]
fn a_wake_or_a_cancel_that_comes_meanwhile_is_kept() {
    virtually(|| {
        let (release, (give, take)) = (Flag::default(), withy::channel::bounded(1));
        let released = release.clone();
        let task = spawn(move || {
            give.try_send(withy::task::waker()).unwrap();
            hold_worker_until(&released);
            yield_now();
            withy::shield(withy::task::park).unwrap();
            until_cancelled()
        });
        take.recv().unwrap().wake();
        task.cancel();
        release.raise();
        assert_eq!(task.join().unwrap(), why::TASK);
    });
}

#[test]
fn a_task_that_shares_its_block_waits_until_it_is_back() {
    virtually(|| {
        let turns = std::rc::Rc::new(Cell::new(0));
        let counted = turns.clone();
        let _sibling = spawn_local(move || {
            while withy::checkpoint().is_ok() {
                counted.set(counted.get() + 1);
                yield_now();
            }
        });
        yield_now();
        let (before, has_had_rounds) = (turns.get(), Flag::default());
        let rounds = has_had_rounds.clone();
        let handle = Handle::current().unwrap();
        get_left_behind();
        let late = turns.clone();
        let _late_sibling = spawn_local(move || late.set(late.get() + 1));
        let outside = move || {
            let other = handle.spawn(move || {
                (0..10).for_each(|_| yield_now());
                assert_says(Handle::current().unwrap().dump(), &["on a thread of its own"]);
            });
            other.unwrap().join().unwrap();
            rounds.raise();
        };
        let outsider = thread::spawn(outside);
        hold_worker_until(&has_had_rounds);
        assert_eq!(turns.get(), before);
        outsider.join().unwrap();
        wait_until("the siblings run", || turns.get() > before + 1);
    });
}

#[test]
fn dumps_and_metrics_show_it() {
    virtually(|| {
        let (release, task) = stuck(|| ());
        assert!(metrics().tasks_left_behind > 0 && metrics().tasks_alive == 2);
        let dump = Handle::current().unwrap().dump().to_string();
        let line = dump.lines().find(|line| line.contains("\"stuck\"")).unwrap();
        assert_says(line, &["is running on a thread of its own"]);
        release.raise();
        task.join().unwrap();
        wait_until("none is left behind", || metrics().tasks_left_behind == 0);
    });
}

#[test]
fn virtual_time_waits_for_it() {
    on(VirtualThreads::new(Runtime::new().virtual_time(true)), || {
        let (began, sleeper) = (withy::time::now(), spawn(|| sleep(HOUR)));
        get_left_behind();
        unpatched(|| thread::sleep(20 * MS));
        assert_eq!((withy::time::now(), sleeper.is_finished()), (began, false));
        sleeper.join().unwrap().unwrap();
        assert_eq!(withy::time::now(), began + HOUR);
    });
}

#[test]
fn run_cancels_it_and_waits_for_it() {
    let ended = Flag::default();
    let end = ended.clone();
    virtually(|| {
        spawn(move || {
            unpatched(|| block_until(withy::is_cancelled));
            end.raise();
        });
        yield_now();
    });
    assert!(ended.is_raised());
}

#[test]
fn spare_threads_end_and_the_idle_runtime_makes_no_wake_ups() {
    alone(|| {
        let before = threads();
        let (stop, crowded) = (withy::CancelToken::new(), Flag::default());
        let (stopped, crowd) = (stop.clone(), crowded.clone());
        let root = move || {
            let all: Vec<_> = (0..20).map(|_| stuck(|| ())).collect();
            assert!(threads() > before + 20);
            all.into_iter().for_each(|(release, task)| (release.raise(), task.join().unwrap()).1);
            crowd.raise();
            stopped.cancelled().unwrap();
        };
        let runtime = thread::spawn(|| virtually(root));
        crowded.block();
        block_until(|| threads() < before + 10);
        block_until(|| {
            let before = context_switches_of_sleepers();
            thread::sleep(200 * MS);
            before.is_some() && before == context_switches_of_sleepers()
        });
        stop.cancel();
        runtime.join().unwrap();
    });
}

#[test]
fn hundreds_can_be_left_behind_at_once() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        virtually(|| {
            let (started, (reader, writer)) = (AtomicUsize::new(0), std::io::pipe().unwrap());
            withy::scope(|scope| {
                for _ in 0..300 {
                    scope.spawn(|| {
                        started.fetch_add(1, SeqCst);
                        assert_eq!(unpatched(|| (&reader).read(&mut [0])).unwrap(), 0);
                    });
                }
                wait_until("all have started", || started.load(SeqCst) == 300);
                drop(writer);
            });
        });
        assert_eq!(logs_with("cannot leave it behind"), [""; 0]);
    });
}

#[test]
fn an_overflow_on_a_spare_thread_names_its_task() {
    fn recurse() -> u8 {
        let frame = hint::black_box([1; 256]);
        if frame[0] == 0 { 0 } else { recurse() + frame[9] }
    }
    let Some(output) = withy_harness::in_child(|| {
        virtually(|| {
            get_left_behind();
            drop(named("deep").spawn(recurse).unwrap().join());
        });
    }) else {
        return;
    };
    assert_says(String::from_utf8_lossy(&output.stderr), &["stack overflow", "\"deep\""]);
}

#[test]
fn a_thread_that_keeps_blocking_soon_stops_costing_a_hand_off_each_time() {
    virtually(|| {
        for _ in 0..30 {
            hold_thread(15 * MS);
            yield_now();
        }
        assert!(metrics().hand_offs < 15, "{} hand-offs", metrics().hand_offs);
    });
}

#[test]
fn waits_that_are_each_too_short_for_a_hand_off_still_overlap() {
    virtually(|| {
        let (waiting, have_overlapped) = (AtomicUsize::new(0), Flag::default());
        let wait_often = || {
            wait_until("ten wait at once", || {
                if waiting.fetch_add(1, SeqCst) >= 9 {
                    have_overlapped.raise();
                }
                hold_thread(2 * MS);
                waiting.fetch_sub(1, SeqCst);
                have_overlapped.is_raised()
            });
        };
        withy::scope(|scope| (0..40).for_each(|_| drop(scope.spawn(wait_often))));
    });
}
