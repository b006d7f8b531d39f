//! Closing a descriptor while someone waits for it with `io::wait`.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use withy::Handle;
use withy::io::{Green, Wait, wait};
use withy_harness::{assert_idle, on_each_runtime, wait_until, within_limit};

const PATIENCE: Duration = Duration::from_secs(20);

/// Says whether the wait ended before `PATIENCE` did.
fn is_woken(socket: &Green<UnixStream>) -> bool {
    withy::with_timeout(PATIENCE, || {
        wait(Wait::Recv(socket.as_fd())).is_ok() && !withy::is_cancelled()
    })
}

#[test]
fn close_wakes_a_task_in_an_explicit_wait_and_leaves_no_registration() {
    on_each_runtime(|| {
        let (socket, mut peer) = UnixStream::pair().unwrap();
        let _duplicate = socket.try_clone().unwrap();
        let (socket, runtime) = (Green::new(socket).unwrap(), Handle::current().unwrap());
        withy::scope(|scope| {
            let waiter = scope.spawn(|| is_woken(&socket));
            wait_until("the task waits", || runtime.metrics().recv_wait == 1);
            socket.close().unwrap();
            assert!(waiter.join().unwrap());
        });
        peer.write_all(b"for the duplicate").unwrap();
        assert_idle();
    });
}

#[test]
fn close_wakes_a_thread_in_an_explicit_wait_and_lets_go_of_the_connection() {
    within_limit(|| {
        // The close comes just before the wait or just after; most rounds see the second.
        for _ in 0..20 {
            let (socket, mut peer) = UnixStream::pair().unwrap();
            let (socket, started) = (Green::new(socket).unwrap(), AtomicBool::new(false));
            thread::scope(|scope| {
                let waiter = scope.spawn(|| {
                    started.store(true, SeqCst);
                    is_woken(&socket)
                });
                wait_until("the thread has started", || started.load(SeqCst));
                socket.close().unwrap();
                assert!(waiter.join().unwrap());
            });
            assert_eq!(peer.read(&mut [0]).unwrap(), 0);
        }
    });
}
