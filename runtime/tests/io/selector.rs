//! `Selector`, in tasks and on plain threads.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use withy::io::{Interest, Key, Selector};
use withy::with_timeout;
use withy_harness::portable::{LocalStream, OwnedFd, stream_pair};
use withy_harness::probes::*;
use withy_harness::system::allow_many_descriptors;
use withy_harness::{alone, assert_idle, everywhere, in_virtual_time, on_each_runtime};

/// A selector that watches one stream for reading, and that stream's peer.
fn watching() -> (Selector<LocalStream, u32>, Key, LocalStream) {
    let (socket, peer) = stream_pair::<LocalStream>();
    let mut selector = Selector::new().unwrap();
    let key = selector.register(socket, Interest::READ, 7).unwrap();
    (selector, key, peer)
}

#[test]
fn modify_changes_what_is_reported() {
    everywhere(|| {
        let (mut selector, key, mut peer) = watching();
        peer.write_all(b"x").unwrap();
        selector.modify(key, Interest::WRITE).unwrap();
        assert_eq!(select(&mut selector, None), [(key, false, true)]);
        selector.modify(key, Interest::READ | Interest::WRITE).unwrap();
        assert_eq!(select(&mut selector, None), [(key, true, true)]);
    });
}

#[test]
fn unregister_gives_the_source_back_and_retires_its_key() {
    everywhere(|| {
        let (mut selector, old, mut peer) = watching();
        peer.write_all(b"x").unwrap();
        *selector.entry(old).unwrap().1 += 1;
        let (socket, data) = selector.unregister(old).unwrap();
        assert_eq!((data, select(&mut selector, Some(SHORT))), (8, vec![]));

        let new = selector.register(socket, Interest::READ, 9).unwrap();
        assert!(selector.entry(old).is_none());
        assert_eq!(selector.modify(old, Interest::WRITE).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(selector.unregister(old).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(select(&mut selector, None), [(new, true, false)]);
    });
}

#[test]
fn a_descriptor_cannot_be_registered_twice() {
    let (socket, _peer) = stream_pair::<LocalStream>();
    let mut selector = Selector::new().unwrap();
    let key = selector.register(&socket, Interest::WRITE, ()).unwrap();
    let error = selector.register(&socket, Interest::READ, ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AlreadyExists);
    assert_eq!(select(&mut selector, None), [(key, false, true)]);
}

#[test]
#[cfg(unix)] // Windows cannot poll a pipe or a file.
fn files_and_hang_ups_are_ready_for_what_was_asked() {
    everywhere(|| {
        let mut selector = Selector::<OwnedFd, ()>::new().unwrap();
        let (reader, _) = std::io::pipe().unwrap();
        let pipe = selector.register(reader.into(), Interest::READ, ()).unwrap();
        assert_eq!(select(&mut selector, None), [(pipe, true, false)]);

        let file = tempfile::tempfile().unwrap().into();
        let file = selector.register(file, Interest::READ, ()).unwrap();
        selector.modify(file, Interest::WRITE).unwrap();
        assert_eq!(select(&mut selector, None), [(pipe, true, false), (file, false, true)]);
        selector.unregister(file).unwrap();
        assert_eq!(select(&mut selector, None), [(pipe, true, false)]);
    });
}

#[test]
fn select_suspends_only_its_task_and_does_not_spin() {
    on_each_runtime(|| {
        let (mut selector, key, mut peer) = watching();
        let task = waiting(move || select(&mut selector, None));
        assert_idle();
        peer.write_all(b"x").unwrap();
        assert_eq!(task.join().unwrap(), [(key, true, false)]);
    });
}

#[test]
fn a_source_that_was_closed_in_place_can_be_unregistered() {
    on_each_runtime(|| {
        let (mut selector, key, mut peer) = watching();
        let (other, mut other_peer) = stream_pair::<LocalStream>();
        let other = selector.register(other, Interest::READ, 0).unwrap();
        let _clone = selector.entry(key).unwrap().0.try_clone().unwrap();
        selector.entry(key).unwrap().0.close().unwrap();
        selector.unregister(key).unwrap();
        peer.write_all(b"x").unwrap();

        let task = waiting(move || select(&mut selector, None));
        assert_idle();
        other_peer.write_all(b"x").unwrap();
        assert_eq!(task.join().unwrap(), [(other, true, false)]);
    });
}

#[test]
fn a_cancel_is_an_error_and_a_timeout_of_its_own_is_none() {
    everywhere(|| {
        let (mut selector, _, _peer) = watching();
        for timeout in [None, Some(Duration::MAX), Some(Duration::from_secs(3600))] {
            assert_timed_out(with_timeout(SHORT, || selector.select(timeout)));
        }
    });
    in_virtual_time(|| {
        let (hour, start) = (Duration::from_secs(3600), withy::time::now());
        assert_eq!(select(&mut Selector::<OwnedFd, ()>::new().unwrap(), Some(hour)), []);
        assert_eq!((withy::time::now() - start).as_secs(), 3600);
    });
}

#[test]
fn a_loop_that_always_has_events_starves_nobody() {
    on_each_runtime(|| {
        let (mut selector, _, mut peer) = watching();
        peer.write_all(b"x").unwrap();
        let task = waiting(move || while selector.select(None).is_ok() {});
        withy::sleep(SHORT).unwrap();
        task.cancel();
        task.join().unwrap();
    });
}

#[test]
fn six_hundred_selectors_wait_for_one_descriptor() {
    alone(|| {
        allow_many_descriptors();
        withy::run(|| {
            let (socket, mut peer) = stream_pair::<LocalStream>();
            let watch = || {
                let mut selector = Selector::new().unwrap();
                let key = selector.register(&socket, Interest::READ, ()).unwrap();
                assert_eq!(woken(|| select(&mut selector, None)), [(key, true, false)]);
            };
            withy::scope(|scope| {
                (0..600).for_each(|_| drop(scope.spawn(watch)));
                withy::yield_now();
                assert_eq!(metrics().tasks_alive, 601);
                peer.write_all(b"x").unwrap();
            });
        });
    });
}
