//! `close`, `dup2` and `dup3`, alone and under a waiting task.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::thread;

use libc::{EBADF, EINVAL, POLLIN};
use withy_harness::{assert_idle, open_descriptors};

use crate::modes::is_patched;
use crate::polls;
use crate::stage::*;

/// Each puts the first descriptor's file at the second's number.
const REPLACERS: [fn(c_int, c_int) -> Seen; 3] = [
    |old, new| c!(dup2(old, new)),
    |old, new| c!(dup3(old, new, libc::O_CLOEXEC)),
    |old, new| c!(close(new)).and(c!(fcntl(old, libc::F_DUPFD_CLOEXEC, new))),
];

#[test]
fn with_nobody_waiting_they_are_libcs() {
    both(|| {
        let (old, new) = (regular_file(b"old"), regular_file(b"new"));
        assert_eq!(c!(close(BAD)), Err(EBADF));
        assert_eq!(c!(close(-1)), Err(EBADF));
        assert_eq!(c!(dup2(BAD, fd(&new))), Err(EBADF));
        assert_eq!(c!(dup2(fd(&new), fd(&new))), Ok(fd(&new) as usize));
        assert_eq!(c!(dup3(fd(&new), fd(&new), 0)), Err(EINVAL));
        assert_eq!(c!(dup2(fd(&old), fd(&new))), Ok(fd(&new) as usize));
        assert_eq!(read_to_end(&new), b"old");
        assert_eq!(c!(close(old.into_raw_fd())), Ok(0));
    });
}

/// Replaces a socket under waiters of each kind, while a duplicate of it lives on and is readable.
fn check_replacing(replace: impl Fn(c_int, c_int) -> Seen + Sync) {
    let ((socket, far), (other, other_far)) = (unix_pair(), unix_pair());
    let (_duplicate, number) = (socket.try_clone().unwrap(), fd(&socket));
    put(&other_far, b"not for the waiters");
    fill(&socket);
    withy::scope(|scope| {
        let waiters = [
            scope.spawn_local(|| patched(|| RECVS[0](number, &mut [0], 0))),
            scope.spawn_local(|| patched(|| READS[0](number, &mut [0], 0))),
            scope.spawn_local(|| patched(|| SENDS[0](number, b"x", 0))),
            scope.spawn_local(|| patched(|| polls::select([&[number], &[], &[]], null_mut()).0)),
        ];
        let poller = scope.spawn_local(|| {
            let mut fds = [entry(&number, POLLIN)];
            (patched(|| polls::POLLS[0](&mut fds, None)), fds[0].revents)
        });
        withy::yield_now();
        assert_eq!(replace(fd(&other), number), Ok(number as usize));
        put(&far, b"only the duplicate can read this");
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [Err(EBADF); 4]);
        assert_eq!(poller.join().unwrap(), (Ok(1), libc::POLLNVAL));
    });
    assert_idle();
    assert_eq!(READS[0](number, &mut [0; 64], 0), Ok(19));
    assert_eq!(meanwhile(|| READS[0](number, &mut [0], 0), || put(&other_far, b"x")).0, Ok(1));
}

#[test]
fn a_task_that_replaces_a_descriptor_fails_its_waiters_and_leaves_nothing_behind() {
    alone(|| {
        in_patched_task(|| {
            check_replacing(REPLACERS[0]);
            let before = open_descriptors();
            REPLACERS.into_iter().for_each(check_replacing);
            assert_eq!(open_descriptors(), before);
        });
    });
}

#[test]
fn a_thread_can_do_so_while_the_waiters_worker_is_held_up() {
    alone(|| {
        in_patched_task(|| {
            for replace in REPLACERS {
                check_replacing(|old, new| {
                    thread::spawn(move || replace(old, new)).join().unwrap()
                });
            }
        });
    });
}

#[test]
fn a_poll_that_a_close_ends_also_reports_what_is_ready() {
    in_patched_task(|| {
        let ((doomed, _far), (reader, writer)) = (unix_pair(), pipe());
        let mut fds = [entry(&doomed, POLLIN), entry(&reader, POLLIN)];
        let peer = || {
            put(&writer, b"x");
            drop(doomed);
        };
        assert_eq!(meanwhile(|| polls::POLLS[0](&mut fds, None), peer).0, Ok(2));
        assert_eq!(fds.map(|entry| entry.revents), [libc::POLLNVAL, POLLIN]);
    });
}

#[test]
fn a_close_lets_go_of_the_connection_at_once() {
    alone(|| {
        in_patched_task(|| {
            let (near, far) = unix_pair();
            let number = fd(&near);
            let close = || {
                drop(near);
                RECVS[0](fd(&far), &mut [0], libc::MSG_DONTWAIT)
            };
            assert_eq!(meanwhile(|| RECVS[0](number, &mut [0], 0), close), (Err(EBADF), Ok(0)));
        });
    });
}

/// Checks that a waiter on a socket outlasts `disturb`.
fn check_waiter_outlasts(disturb: fn(&File)) {
    in_patched_task(move || {
        let (near, far) = unix_pair();
        let peer = || {
            disturb(&near);
            withy::yield_now();
            put(&far, b"x");
        };
        assert_eq!(meanwhile(|| RECVS[0](fd(&near), &mut [0], 0), peer).0, Ok(1));
    });
}

#[test]
fn a_dup_that_replaces_nothing_wakes_nobody() {
    check_waiter_outlasts(|socket| {
        assert_eq!(c!(dup2(BAD, fd(socket))), Err(EBADF));
        assert_eq!(c!(dup2(fd(socket), fd(socket))), Ok(fd(socket) as usize));
        assert_eq!(c!(dup3(fd(&regular_file(b"")), fd(socket), -1)), Err(EINVAL));
    });
}

#[test]
fn a_forked_child_is_unpatched_and_its_close_wakes_nobody() {
    check_waiter_outlasts(|socket| {
        let (number, mut command) = (fd(socket), Command::new("true"));
        let prepare = move || {
            let is_plain = c!(close(number)) == Ok(0) && !is_patched() && !patched(is_patched);
            if is_plain { Ok(()) } else { Err(std::io::ErrorKind::Other.into()) }
        };
        // SAFETY: the closure takes no lock but the allocator's, which glibc resets in the child.
        unsafe { command.pre_exec(prepare) };
        assert!(command.status().unwrap().success());
    });
}

#[test]
fn a_dup_that_races_with_waits_on_other_workers_strands_nobody() {
    on_workers(3, || {
        for round in 0..200 {
            let ((socket, _far), (other, other_far)) = (unix_pair(), unix_pair());
            put(&other_far, b"xyz");
            withy::scope(|scope| {
                let receive = || patched(|| RECVS[0](fd(&socket), &mut [0], 0));
                let waiters = [(); 3].map(|()| scope.spawn(receive));
                (0..round % 8).for_each(|_| withy::yield_now());
                REPLACERS[0](fd(&other), fd(&socket)).unwrap();
                // A call that began during the `dup2` may meet either file, or the stand-in between.
                for seen in waiters.map(|waiter| waiter.join().unwrap()) {
                    assert!(matches!(seen, Ok(1) | Err(EBADF | libc::ENOTSOCK)), "{seen:?}");
                }
            });
        }
    });
}
