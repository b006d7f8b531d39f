//! Models of the table of descriptors.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use super::{check, runtime, spawn, spawn_with};
use crate::engine::base::atomic::{AtomicBool, Ordering::Relaxed};
use crate::engine::driver::{Registration, closing};
use crate::engine::sys::model::is_watched;
use crate::engine::sys::{AsFd, Direction, Sock};
use crate::engine::wait::wait_for_one;
use crate::engine::worker::current;
use crate::io::Green;

const SOCK: Sock = Sock(0);

/// loom keeps `SeqCst` order only among values that were stored so, which an entry's first are not.
fn prime(sock: Sock) {
    let registration = Registration::new(sock);
    closing(sock, || registration.while_open(|| ()));
}

/// Runs `f` as the root of a runtime, or on the calling thread.
fn run_as(is_task: bool, f: impl FnOnce()) {
    if is_task { runtime(1).run(f).unwrap() } else { f() }
}

#[test]
fn a_read_that_races_with_a_close_fails_and_leaves_no_poller_with_the_descriptor() {
    for is_task in [false, true] {
        check(3, move || {
            let (reader, _writer) = io::pipe().unwrap();
            let sock = Sock::of(reader.as_fd());
            let green = Arc::new(Green::new(reader).unwrap());
            let closer = spawn_with(&green, Green::close);
            run_as(is_task, || {
                assert_eq!((&*green).read(&mut [0]).unwrap_err().kind(), ErrorKind::NotConnected);
            });
            closer.join().unwrap().unwrap();
            assert!(!is_watched(sock));
        });
    }
}

#[test]
fn a_wait_that_races_with_a_dup2_is_woken_or_finds_the_new_file() {
    check(3, || {
        let (owner, is_replaced) =
            (Registration::for_owner(SOCK), Arc::new(AtomicBool::new(false)));
        prime(SOCK);
        run_as(true, || {
            let replacer = spawn_with(&is_replaced, |it| closing(SOCK, || it.store(true, Relaxed)));
            // Arming stands for the poller's own look at the file.
            while current::arm(&owner, Direction::Recv, false).unwrap()
                && !is_replaced.load(Relaxed)
            {
                current::suspend(crate::engine::worker::Request::Recv(SOCK), None);
            }
            replacer.join().unwrap();
        });
    });
}

#[test]
fn an_attempt_never_meets_the_next_file_with_its_number() {
    check(4, || {
        prime(SOCK);
        let (registration, is_closed) = (Registration::new(SOCK), Arc::new(AtomicBool::new(false)));
        let closer = spawn_with(&is_closed, |it| closing(SOCK, || it.store(true, Relaxed)));
        assert_ne!(registration.while_open(|| is_closed.load(Relaxed)), Some(true));
        closer.join().unwrap();
        assert!(registration.is_closed());
    });
}

#[test]
fn the_last_registration_disarms_the_descriptor_and_spares_one_that_comes_meanwhile() {
    check(3, || {
        run_as(true, || {
            let [first, second] = [(); 2].map(|()| Registration::new(SOCK));
            current::arm(&first, Direction::Recv, false).unwrap();
            let leavers = [first, second].map(|registration| spawn(|| drop(registration)));
            let newcomer = Registration::new(SOCK);
            current::arm(&newcomer, Direction::Recv, false).unwrap();
            leavers.into_iter().for_each(|leaver| leaver.join().unwrap());
            assert!(is_watched(SOCK));
            drop(newcomer);
            assert!(!is_watched(SOCK));
        });
    });
}

#[test]
fn a_drop_that_races_with_a_brief_registration_leaves_no_poller_with_the_descriptor() {
    check(3, || {
        run_as(true, || {
            let owner = Registration::for_owner(SOCK);
            let leaver = spawn(|| drop(owner));
            let now = Some(current::now());
            wait_for_one(&Registration::new(SOCK), Direction::Recv, false, now).unwrap();
            leaver.join().unwrap();
            assert!(!is_watched(SOCK));
        });
    });
}
