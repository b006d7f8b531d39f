//! Models of what ends a wait in a poller or in poll(2), with real descriptors.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use crate::models::{check, spawn_with};
use crate::primitives::atomic::{AtomicBool, Ordering::Relaxed};
use crate::scheduler::guests::{Guest, evict, sign_in};
use crate::scheduler::mailbox::Letter;
use crate::scheduler::parker::{Parker, poll};
use crate::scheduler::poller::Patience;
use crate::scheduler::{Caller, Direction, Kit, Source, Team, Worker};

/// In place of a poll(2) that blocks. If nothing ends it, loom fails the model for its many branches.
pub(in crate::scheduler) fn poll_by_turns(
    socks: &[(BorrowedFd<'_>, Direction)],
    deadline: Option<Instant>,
) -> io::Result<Option<usize>> {
    loop {
        match poll(socks, Some(Instant::now()))? {
            None if deadline.is_none() => loom::thread::yield_now(),
            ready => return Ok(ready),
        }
    }
}

fn worker() -> Worker {
    Worker::new(Arc::new(Team::new(1, 1 << 16, false).unwrap()), 0, Kit::new().unwrap())
}

#[test]
fn the_watchdog_does_not_rest_through_a_worker_waking() {
    check(5, || {
        let worker = worker();
        // loom keeps `SeqCst` order only among values that were stored so, as this does.
        assert!(!worker.team.watchdog_may_rest());
        assert!(worker.member.mailbox.take_ring() && worker.member.mailbox.try_sleep());
        let watchdog = spawn_with(&worker.team, Team::watchdog_may_rest);
        worker.poll(Patience::Until(Instant::now()));
        watchdog.join().unwrap();
        assert!(!worker.team.watchdog_rests.load(Relaxed));
    });
}

#[test]
fn a_worker_that_joins_a_closing_source_is_refused_or_told_and_its_poller_is_left_clean() {
    check(5, || {
        let (worker, (reader, mut writer)) = (worker(), io::pipe().unwrap());
        writer.write_all(b"ready").unwrap();
        let source = Arc::new(Source::new(reader.as_fd()));
        let closer = spawn_with(&source, Source::close);
        let joined = source.join(&worker, Direction::Recv).unwrap();
        closer.join().unwrap();
        let letters = worker.member.mailbox.take_letters();
        assert_eq!(matches!(letters[..], [Letter::Forget(_)]), joined);
        let mut poller = worker.poller.borrow_mut();
        poller.wait(Patience::None).unwrap();
        assert_eq!(poller.events().count(), 0);
    });
}

#[test]
fn closing_a_source_ends_a_threads_wait_for_it() {
    check(5, || {
        let (reader, _writer) = io::pipe().unwrap();
        let source = Arc::new(Source::new(reader.as_fd()));
        let closer = spawn_with(&source, Source::close);
        Caller::with(|caller| source.wait(caller, reader.as_fd(), Direction::Recv, None)).unwrap();
        assert!(source.is_closed());
        closer.join().unwrap();
    });
}

#[test]
fn each_guest_is_woken_or_finds_the_replacement() {
    check(3, || {
        let (worker, replaced) = (worker(), Arc::new(AtomicBool::new(false)));
        // No descriptor has this number.
        let sock = i32::MAX;
        let owner =
            spawn_with(&replaced, move |replaced| evict(sock, || replaced.store(true, Relaxed)));
        let thread = spawn_with(&replaced, move |replaced| {
            let parker = Arc::<Parker>::default();
            sign_in(sock, 1, Guest::Thread(Arc::clone(&parker)), || ());
            if !replaced.load(Relaxed) {
                parker.park(None);
            }
        });
        let guest = Guest::Worker(worker.member.mailbox.address());
        let found = sign_in(sock, 2, guest, || replaced.load(Relaxed));
        owner.join().and(thread.join()).unwrap();
        assert!(found || worker.member.mailbox.take_letters() == [Letter::Forget(sock)]);
    });
}

#[test]
fn a_thread_in_poll_misses_no_wake_and_takes_no_nudge_for_one() {
    check(3, || {
        let parker = Arc::<Parker>::default();
        let signals = [false, true].map(|wake| spawn_with(&parker, move |it| it.signal(wake)));
        while !parker.take_wake() {
            parker.park_on(&[], None).unwrap();
        }
        signals.into_iter().for_each(|signal| signal.join().unwrap());
        assert!(!parker.take_wake());
    });
}
