//! Closing a descriptor while someone waits for it with `io::wait`.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use withy::Handle;
use withy::io::{Green, Wait, wait};
use withy_harness::probes::*;
use withy_harness::{assert_idle, on_each_runtime, wait_until, within_limit};

#[test]
fn close_wakes_a_task_in_an_explicit_wait_and_leaves_no_registration() {
    on_each_runtime(|| {
        let (socket, mut peer) = UnixStream::pair().unwrap();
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
