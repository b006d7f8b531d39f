//! Closing a descriptor reaches whoever waits for it, in whichever way.

use std::io::{Read, Write};
use std::thread;

use withy::Handle;
use withy::io::{Green, Interest, Selector, Wait, wait, wait_any};
use withy_harness::portable::{AsFd, PairedStream, std_pair};
use withy_harness::probes::*;
#[cfg(unix)]
use withy_harness::system::{drop_privileges, exit_at_once};
use withy_harness::{alone, assert_idle, everywhere, on_each_runtime, skip_if};
use withy_harness::{wait_until, within_limit};

#[test]
fn close_wakes_a_task_in_an_explicit_wait_and_leaves_no_registration() {
    on_each_runtime(|| {
        let (socket, mut peer) = std_pair();
        let _duplicate = socket.try_clone().unwrap();
        let (socket, runtime) = (Green::new(socket).unwrap(), Handle::current().unwrap());
        withy::scope(|scope| {
            let waiter = scope.spawn(|| woken(|| wait(Wait::Recv(socket.as_fd()))));
            wait_until("the task waits", || runtime.metrics().recv_wait == 1);
            socket.close().unwrap();
            waiter.join().unwrap().unwrap();
        });
        peer.write_all(b"for the duplicate").unwrap();
        assert_idle();
    });
}

#[test]
fn close_wakes_a_thread_in_an_explicit_wait_and_lets_go_of_the_connection() {
    within_limit(|| {
        let (socket, peer) = socket_pair();
        let close = || socket.close().unwrap();
        woken(|| woken_by_thread(close, || wait(Wait::Recv(socket.as_fd())))).unwrap();
        assert_eq!((&peer).read(&mut [0]).unwrap(), 0);
    });
}

/// Closes a socket while `wait_for` waits for it: on the closer's worker, on any worker, in another
/// runtime, on a plain thread, and in all of those at once. It can be neither read nor written.
fn assert_close_wakes(wait_for: fn(&PairedStream)) {
    on_each_runtime(move || {
        let each_alone = (0..4).map(|chosen| std::array::from_fn(|place| place == chosen));
        for [local, anywhere, foreign, plain] in each_alone.chain([[true; 4]]) {
            let (socket, peer) = socket_pair();
            fill(socket.get_ref());
            let duplicate = socket.get_ref().try_clone().unwrap();
            let waiter = || watched(|| woken(|| wait_for(socket.get_ref())));
            thread::scope(|threads| {
                withy::scope(|tasks| {
                    let [a, b, c, d] = [(); 4].map(|()| waiter());
                    local.then(|| (tasks.spawn_local(a.0), a.1()));
                    anywhere.then(|| (tasks.spawn(b.0), b.1()));
                    foreign.then(|| (threads.spawn(|| withy::run(c.0)), c.1()));
                    plain.then(|| (threads.spawn(d.0), d.1()));
                    socket.close().unwrap();
                });
            });
            // The duplicate keeps the socket open, so an entry that a poller kept would report this.
            (&peer).write_all(b"x").unwrap();
            assert_idle();
            assert_eq!((&duplicate).read(&mut [0]).unwrap(), 1);
        }
    });
}

#[test]
fn close_wakes_a_reader_on_another_green_of_the_descriptor() {
    assert_close_wakes(|socket| {
        Green::adopt(socket).recv_with(|socket| (&**socket).read(&mut [0])).unwrap_err();
    });
}

#[test]
fn close_wakes_a_writer_on_another_green_of_the_descriptor() {
    assert_close_wakes(|socket| {
        Green::adopt(socket).send_with(|socket| (&**socket).write(&[0; 4096])).unwrap_err();
    });
}

#[test]
fn close_ends_a_wait_any_as_if_the_descriptor_were_ready() {
    assert_close_wakes(|socket| {
        let (silent, _peer) = socket_pair();
        let ready = wait_any(&[Wait::Recv(silent.as_fd()), Wait::Send(socket.as_fd())]);
        assert_eq!(ready.unwrap(), 1);
    });
}

#[test]
fn close_wakes_a_selector_which_reports_the_source_ready() {
    assert_close_wakes(|socket| {
        let mut selector = Selector::new().unwrap();
        let key = selector.register(socket, Interest::READ, ()).unwrap();
        assert_eq!(select(&mut selector, None), [(key, true, false)]);
    });
}

#[test]
fn a_source_that_was_closed_between_two_selects_is_reported_until_it_is_unregistered() {
    everywhere(|| {
        let ((socket, peer), mut selector) = (socket_pair(), Selector::new().unwrap());
        let _duplicate = socket.get_ref().try_clone().unwrap();
        let key = selector.register(&socket, Interest::READ, ()).unwrap();
        assert_eq!(select(&mut selector, Some(SHORT)), []);
        socket.close().unwrap();
        for _ in 0..2 {
            assert_eq!(woken(|| select(&mut selector, None)), [(key, true, false)]);
        }
        selector.unregister(key).unwrap();
        (&peer).write_all(b"x").unwrap();
        assert_eq!(select(&mut selector, Some(SHORT)), []);
    });
}

#[test]
#[cfg(unix)] // Windows has no chroot.
fn close_works_in_a_chroot_that_cannot_be_listed() {
    skip_if!(!rustix::process::geteuid().is_root(), "chroot needs root");
    alone(|| {
        let jail = tempfile::tempdir().unwrap();
        rustix::fs::chmod(jail.path(), rustix::fs::Mode::RWXU).unwrap();
        std::env::set_current_dir(&jail).unwrap();
        // It could not be removed from inside, and a removed folder still serves as a root.
        drop(jail);
        std::os::unix::fs::chroot(".").unwrap();
        drop_privileges();
        std::fs::File::open("/").unwrap_err();

        let (socket, peer) = socket_pair();
        socket.close().unwrap();
        assert_closed((&socket).read(&mut [0]));
        assert_eq!((&peer).read(&mut [0]).unwrap(), 0);
        exit_at_once(0);
    });
}
