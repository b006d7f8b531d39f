//! A task that never has to wait still lets the others on its worker run.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

#[cfg(unix)]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
#[cfg(unix)]
use withy::net::unix::{UnixDatagram, UnixListener};
use withy::net::{TcpListener, UdpSocket};
use withy_harness::{alone, on_each_runtime};

use crate::fixtures::*;

/// Checks that timers, new tasks and sockets are served while a task repeats `step`.
fn others_are_served_beside<S: Socket>(step: impl Fn() + 'static) {
    let done = Rc::new(Cell::new(false));
    let seen = done.clone();
    let hog = waiting(move || {
        while !seen.get() {
            step();
        }
    });
    withy::sleep(SHORT).unwrap();
    let (socket, poke) = S::open();
    let client = taking(&Arc::new(socket));
    poke();
    client.join().unwrap().unwrap();
    done.set(true);
    hog.join().unwrap();
}

#[test]
fn a_socket_that_is_always_ready_starves_nobody() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        others_are_served_beside::<S>(move || {
            poke();
            socket.take().unwrap();
        });
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn a_loop_on_a_call_that_fails_at_once_starves_nobody() {
    fn check<S: End + Socket>() {
        let (socket, peer) = S::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        others_are_served_beside::<S>(move || assert!(socket.take().is_err()));
        peer.close().unwrap();
        others_are_served_beside::<S>(move || assert_closed(peer.take()));
    }
    on_each_runtime(|| for_each!(end, check));
}

#[test]
fn a_loop_that_only_sends_datagrams_starves_nobody() {
    on_each_runtime(|| {
        let (socket, peer) = UdpSocket::pair().unwrap();
        others_are_served_beside::<UdpSocket>(move || {
            socket.send_to(b"x", peer.local_addr().unwrap()).unwrap();
        });
        #[cfg(unix)]
        let (socket, nobody) = (UnixDatagram::unbound().unwrap(), abstract_addr());
        #[cfg(unix)]
        others_are_served_beside::<UnixDatagram>(move || {
            socket.send_to_addr(b"x", &nobody).unwrap_err();
        });
    });
}

#[test]
fn a_loop_on_yield_now_starves_no_socket() {
    fn check<S: Socket>() {
        others_are_served_beside::<S>(withy::yield_now);
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn a_connection_outlasts_a_shortage_of_descriptors() {
    fn check<S: Socket>() {
        let (listener, poke) = S::open();
        poke();
        wait_for(&listener, rustix::event::PollFlags::IN);
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
        let refused = listener.take();
        setrlimit(Resource::Nofile, limit).unwrap();
        assert_eq!(refused.unwrap_err().raw_os_error(), Some(libc::EMFILE));
        listener.take().unwrap();
    }
    alone(|| {
        withy_harness::on_workers(1, || {
            check::<TcpListener>();
            check::<UnixListener>();
        })
    });
}
