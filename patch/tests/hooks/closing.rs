//! `close`, `dup2` and `dup3`, alone and under a waiting task.

use std::cell::Cell;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;
use std::thread;

use libc::{EBADF, EINVAL, POLLIN};
use withy::io::{Green, Wait};
use withy_harness::probes::{Flag, block_until, waiting};
use withy_harness::system::fork;
use withy_harness::{assert_idle, open_descriptors};

use crate::modes::is_patched;
use crate::stage::*;
use crate::{children, connections, copies, polls};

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
                // A call that began during the `dup2` may meet either file.
                for seen in waiters.map(|waiter| waiter.join().unwrap()) {
                    assert!(matches!(seen, Ok(1) | Err(EBADF)), "{seen:?}");
                }
            });
        }
    });
}

#[test]
fn a_dup_under_a_waiter_never_shows_other_threads_a_third_file() {
    in_patched_task(|| {
        let ((socket, _far), is_done) = (unix_pair(), Flag::default());
        let twin = socket.try_clone().unwrap();
        let sends = || std::iter::repeat_with(|| SENDS[0](fd(&socket), b"", 0));
        thread::scope(|threads| {
            let stop = withy_harness::probes::on_drop(|| is_done.raise());
            let failure =
                threads.spawn(|| sends().take_while(|_| !is_done.is_raised()).find(Result::is_err));
            for _ in 0..2000 {
                let replace = || REPLACERS[0](fd(&twin), fd(&socket));
                assert_eq!(meanwhile(|| RECVS[0](fd(&socket), &mut [0], 0), replace).0, Err(EBADF));
            }
            drop(stop);
            assert_eq!(failure.join().unwrap(), None);
        });
    });
}

/// Repeats `call`, which never has to wait, until it yields. `doomed` is then replaced by `next`.
fn replaced_during_a_yield(doomed: &File, next: &File, call: impl Fn() -> Seen) -> Seen {
    let is_replaced = Cell::new(false);
    withy::scope(|scope| {
        scope.spawn_local(|| is_replaced.set(REPLACERS[0](fd(next), fd(doomed)).is_ok()));
        std::iter::repeat_with(call).take(100_000).find(|_| is_replaced.get()).expect("it yields")
    })
}

#[test]
fn a_call_that_yields_only_to_be_fair_leaves_the_next_file_alone() {
    in_patched_task(|| {
        for ((doomed, feed), (next, next_feed)) in pairs().into_iter().zip(pairs()) {
            put(&feed, &[0; 1000]);
            put(&next_feed, b"x");
            let read = || READS[0](fd(&doomed), &mut [0], 0);
            assert_eq!(replaced_during_a_yield(&doomed, &next, read), Err(EBADF));
        }

        let ((doomed, _far), (next, _next_far)) = (unix_pair(), unix_pair());
        let send = || SENDS[0](fd(&doomed), b"", 0);
        assert_eq!(replaced_during_a_yield(&doomed, &next, send), Err(EBADF));

        let poll = || {
            let mut fds = [entry(&doomed, libc::POLLOUT)];
            polls::POLLS[0](&mut fds, None).map(|_| fds[0].revents as usize)
        };
        assert_eq!(replaced_during_a_yield(&doomed, &next, poll), Ok(libc::POLLNVAL as usize));

        let ((doomed, feed), (next, next_feed)) = (pipe(), pipe());
        put(&feed, &[0; 1000]);
        put(&next_feed, b"x");
        let sink = regular_file(b"");
        let splice = || c!(splice(fd(&doomed), null_mut(), fd(&sink), null_mut(), 1, 0));
        assert_eq!(replaced_during_a_yield(&doomed, &next, splice), Err(EBADF));
    });
}

/// Replaces `doomed` once `call` has long been waiting, and checks that this ends the call at once.
#[track_caller]
fn check_close_ends(doomed: &File, call: impl FnOnce() -> Seen) {
    let replace = || {
        withy::sleep(BRIEF * 20).unwrap();
        REPLACERS[0](fd(&regular_file(b"")), fd(doomed)).unwrap();
        withy::time::now()
    };
    let call = || (withy::with_timeout(BRIEF * 100, || patched(call)), withy::time::now());
    let ((seen, ended), replaced) = meanwhile(call, replace);
    assert_eq!((seen, ended), (Err(EBADF), replaced));
}

#[test]
fn a_close_ends_a_call_whichever_way_it_waits() {
    in_virtual_time(|| {
        let (crowded, _first) = connections::full_listener(libc::AF_UNIX);
        let client = own(c!(socket(libc::AF_UNIX, libc::SOCK_STREAM, 0)));
        check_close_ends(&client, || connections::connect(fd(&client), &crowded));

        let ((empty, _feed), (sink, _far)) = (pipe(), unix_pair());
        check_close_ends(&sink, || copies::splice(fd(&empty), fd(&sink), 0));

        let refused = with_error_queued();
        check_close_ends(&refused, || RECVS[0](fd(&refused), &mut [0], 0));

        let (pid, input) = children::child();
        for options in [libc::WEXITED, libc::WSTOPPED] {
            let pidfd = own(c!(syscall(libc::SYS_pidfd_open, pid, 0)));
            check_close_ends(&pidfd, || {
                c!(waitid(libc::P_PIDFD, fd(&pidfd) as _, null_mut(), options))
            });
        }
        drop(input);
        c!(waitpid(pid, null_mut(), 0)).unwrap();
    });
}

#[test]
fn patched_calls_and_withys_own_hear_of_each_others_closes() {
    in_patched_task(|| {
        let (near, _far) = unix_pair();
        let green = Green::adopt(near.as_fd());
        let receive = || RECVS[0](fd(&near), &mut [0], 0);
        assert_eq!(meanwhile(receive, || green.close().unwrap()).0, Err(EBADF));

        let ((near, _far), (quiet, _quiet_far)) = (unix_pair(), unix_pair());
        let replace = || REPLACERS[0](fd(&quiet), fd(&near));
        meanwhile(|| withy::io::wait(Wait::Recv(near.as_fd())), replace).0.unwrap();
    });
}

#[test]
fn a_close_is_heard_while_an_older_close_of_the_number_lingers() {
    alone(|| {
        in_patched_task(|| {
            let ((old, deaf), (quiet, _far), (next, next_far)) =
                (tcp_pair(), unix_pair(), unix_pair());
            put(&next_far, b"x");
            fill(&old);
            set_option(&old, libc::SO_LINGER, libc::linger { l_onoff: 1, l_linger: 100 });
            let number = fd(&old);
            let lingering = thread::spawn(move || drop(old));
            block_until(|| c!(fcntl(number, libc::F_GETFD)).is_err());
            assert_eq!(c!(fcntl(fd(&quiet), libc::F_DUPFD, number)), Ok(number as usize));
            let reader = waiting(move || patched(|| READS[0](number, &mut [0], 0)));
            REPLACERS[2](fd(&next), number).unwrap();
            assert_eq!(reader.join().unwrap(), Err(EBADF));
            drop(deaf);
            lingering.join().unwrap();
        });
    });
}

#[test]
fn a_forked_child_with_patched_tasks_of_its_own_leaves_its_parents_waiters_alone() {
    alone(|| {
        check_waiter_outlasts(|socket| {
            let child = fork(|| {
                let (other, _far) = unix_pair();
                let receive = || patched(|| RECVS[0](fd(socket), &mut [0], 0));
                let replace = || REPLACERS[0](fd(&other), fd(socket));
                assert_eq!(withy::run(|| meanwhile(receive, replace).0), Err(EBADF));
            });
            child.join();
        });
    });
}

#[test]
fn a_number_that_no_descriptor_could_have_is_refused() {
    both(|| {
        for number in [-1, c_int::MIN, c_int::MAX] {
            readers().for_each(|read| assert_eq!(read(number, &mut [0], 0), Err(EBADF)));
            writers().for_each(|write| assert_eq!(write(number, b"x", 0), Err(EBADF)));
        }
    });
}
