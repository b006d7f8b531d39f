//! A forked child shares its parent's pollers and timers, and must leave them alone.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use withy::io::{Green, Interest, Selector, Wait, wait};
use withy::{CancelToken, Handle, Runtime, sleep, spawn, spawn_local, task, with_timeout};
use withy_harness::probes::*;
use withy_harness::system::{block_until_other_threads_sleep, fork, is_emulated};
use withy_harness::{alone, on_each_runtime, skip_if};

type Socket = Green<std::os::unix::net::UnixStream>;

/// Calls `f` in a child. No other thread is in the middle of anything, so none holds a lock there.
fn in_fork(f: impl FnOnce()) {
    block_until_other_threads_sleep();
    fork(f).join();
}

fn read(mut socket: &Socket) -> io::Result<usize> {
    socket.read(&mut [0])
}

#[test]
fn whatever_a_child_does_with_a_socket_the_parent_is_still_woken_for_it() {
    let deeds: [fn(Socket); 4] = [
        drop,
        |socket| socket.close().unwrap(),
        |socket| drop(socket.into_inner_as_is().unwrap()),
        |socket| assert_timed_out(with_timeout(SHORT, || read(&socket))),
    ];
    alone(move || {
        on_each_runtime(move || {
            for deed in deeds {
                let (near, far) = socket_pair();
                assert_timed_out(with_timeout(SHORT, || read(&near)));
                let near = Cell::new(Some(near));
                in_fork(|| deed(near.take().unwrap()));
                let near = near.take().unwrap();
                let reader = waiting(move || woken(|| read(&near)));
                (&far).write_all(b"x").unwrap();
                assert_eq!(reader.join().unwrap().unwrap(), 1);
            }
        });
    });
}

#[test]
fn a_child_that_drops_a_selector_leaves_the_parent_its_sources() {
    alone(|| {
        withy::run(|| {
            let ((near, far), mut selector) = (socket_pair(), Selector::new().unwrap());
            let key = selector.register(near, Interest::READ, ()).unwrap();
            assert_eq!(select(&mut selector, Some(SHORT)), []);
            let selector = Cell::new(Some(selector));
            in_fork(|| drop(selector.take()));
            let mut selector = selector.take().unwrap();
            let selecting = waiting(move || woken(|| select(&mut selector, None)));
            (&far).write_all(b"x").unwrap();
            assert_eq!(selecting.join().unwrap(), [(key, true, false)]);
        });
    });
}

#[test]
fn a_child_is_a_plain_thread_whose_waits_run_none_of_the_parents_tasks() {
    alone(|| {
        on_each_runtime(|| {
            let ((near, far), (silent, _peer)) = (socket_pair(), socket_pair());
            let reader = waiting(move || woken(|| read(&near)));
            let sleeper = waiting(|| woken(|| sleep(SHORT)));
            let unstarted = spawn_local(|| ());
            (&far).write_all(b"x").unwrap();
            in_fork(|| {
                withy::yield_now();
                sleep(2 * SHORT).unwrap();
                assert_timed_out(with_timeout(SHORT, || wait(Wait::Recv(silent.as_fd()))));
                assert!(
                    !reader.is_finished() && !sleeper.is_finished() && !unstarted.is_finished()
                );
                assert!(task::current().is_none() && Handle::current().is_none());
                assert_eq!(withy::unblock(|| 7), 7);
            });
            assert_eq!(reader.join().unwrap().unwrap(), 1);
            assert_eq!(sleeper.join().unwrap(), Ok(()));
        });
    });
}

#[test]
fn a_child_runs_a_runtime_of_its_own_on_a_socket_that_the_parents_has_watched() {
    skip_if!(is_emulated(), "QEMU can crash when a forked child starts a thread");
    alone(|| {
        on_each_runtime(|| {
            let (near, far) = socket_pair();
            let exchange = || {
                withy::scope(|scope| {
                    let (call, until_it_waits) = watched(|| woken(|| read(&near)));
                    let reader = scope.spawn_local(call);
                    until_it_waits();
                    (&far).write_all(b"x").unwrap();
                    assert_eq!(reader.join().unwrap().unwrap(), 1);
                });
                assert_eq!(spawn(|| withy::unblock(|| 7)).join().unwrap(), 7);
            };
            exchange();
            in_fork(|| Runtime::new().workers(2).run(exchange).unwrap());
            exchange();
        });
    });
}

#[test]
fn a_waiting_child_takes_no_wake_up_from_the_plain_thread_that_forked_it() {
    alone(|| {
        let ((silent, _peer), (released, release)) = (socket_pair(), socket_pair());
        assert_timed_out(with_timeout(SHORT, || read(&silent)));
        let child = fork(|| assert_eq!(read(&released).unwrap(), 1));
        for _ in 0..50 {
            let token = CancelToken::new();
            let result =
                woken_by_thread(|| token.cancel(), || woken(|| token.run(|| read(&silent))));
            assert_eq!(result.unwrap_err().to_string(), why::TOKEN);
        }
        (&release).write_all(b"x").unwrap();
        child.join();
    });
}
