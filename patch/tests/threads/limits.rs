//! Near the limit on a user's threads.

use std::collections::HashSet;
use std::sync::{Barrier, Mutex};
use std::{process, thread};

use withy_harness::probes::{block_until, logs_with};
use withy_harness::system::{is_emulated, is_resident};
use withy_harness::{alone, capture_logs, skip_if, threads, wait_until};

use crate::stage::*;

fn cannot_limit_threads() -> bool {
    // SAFETY: this has no precondition.
    is_emulated() || unsafe { libc::geteuid() } != 0
}

/// Becomes a user who has no other process, and who may have `count` threads.
fn set_limit(count: usize) {
    let limit = libc::rlimit { rlim_cur: count as u64, rlim_max: count as u64 };
    // SAFETY: the calls read one record at most.
    unsafe {
        assert_eq!(libc::setuid(2_000_000 + process::id()), 0);
        assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &limit), 0);
    }
}

fn leave_room_for(room: usize) {
    set_limit(threads() + room);
}

#[test]
fn the_making_of_blocks_never_takes_the_room_of_a_real_thread() {
    skip_if!(cannot_limit_threads(), "it needs root, and no emulator");
    alone(|| {
        let before = threads();
        leave_room_for(9);
        for _ in 0..20 {
            try_run(threads_that_adopt(2), || thread::spawn(|| ()).join().unwrap()).unwrap();
            wait_until("its threads have ended", || threads() <= before);
        }
    });
}

#[test]
fn the_blocks_of_a_burst_are_all_freed_with_room_for_few_threads() {
    skip_if!(cannot_limit_threads(), "it needs root, and no emulator");
    const BURST: usize = 500;
    alone(|| {
        leave_room_for(9);
        adopting(1, || {
            let (all_there, blocks) = (Barrier::new(BURST), Mutex::new(HashSet::new()));
            let arrive = || (blocks.lock().unwrap().insert(own_id()), ()).1;
            let arrive = || (arrive(), all_there.wait());
            thread::scope(|scope| (0..BURST).for_each(|_| drop(scope.spawn(arrive))));
            let blocks = blocks.into_inner().unwrap();
            let resident = || blocks.iter().filter(|&&block| is_resident(block as usize)).count();
            wait_until("the memory has gone back", || resident() < BURST / 5);
        });
    });
}

#[test]
fn a_call_that_would_pin_fails_at_the_limit_and_works_once_there_is_room() {
    skip_if!(cannot_limit_threads(), "it needs root, and no emulator");
    alone(|| {
        leave_room_for(12);
        adopting(1, || {
            // SAFETY: no memory is passed.
            let unshare = || (unsafe { libc::unshare(libc::CLONE_FS) } != 0).then(errno);
            // All start before any takes the room that making a block needs.
            let all = Barrier::new(16);
            let attempt = || (all.wait(), unshare(), all.wait()).1;
            let errors = thread::scope(|scope| {
                [(); 16].map(|()| scope.spawn(attempt)).map(|it| it.join().unwrap())
            });
            assert_eq!(HashSet::from(errors), [None, Some(libc::EAGAIN)].into());
            let works = || {
                thread::Builder::new().spawn(unshare).is_ok_and(|it| it.join().unwrap().is_none())
            };
            wait_until("there is room", works);
        });
    });
}

#[test]
fn a_worker_that_is_stuck_for_want_of_a_spare_thread_is_logged() {
    skip_if!(cannot_limit_threads(), "it needs root, and no emulator");
    alone(|| {
        capture_logs(log::LevelFilter::Warn);
        virtually(|| {
            set_limit(1);
            // A spare that was started before the limit takes the worker once, and is then held too.
            let hold = || block_until(|| !logs_with("ulimit -u").is_empty());
            withy::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(hold))));
        });
    });
}
