//! Timeouts and cancels reach patched calls, and no patched task starves its neighbours.

use std::cell::Cell;
use std::fs::File;
use std::net::TcpListener;
use std::ptr::{null, null_mut};
use std::time::Duration;

use libc::{ECANCELED, ETIMEDOUT};
use withy::CancelToken;

use crate::stage::*;
use crate::{children, connections, copies, polls};

/// Has `check` run each kind of call, on something that never becomes ready.
fn each_wait(check: impl Fn(&dyn Fn() -> Seen)) {
    let ((empty, _feed), (_drain, full)) = (pipe(), pipe());
    fill(&full);
    // A cancel severs a socket, so each call gets a new one.
    let on_socket = |call: &dyn Fn(&File) -> Seen| {
        check(&|| {
            let (quiet, _far) = unix_pair();
            withy_patch::unpatched(|| fill(&quiet));
            call(&quiet)
        });
    };
    readers().for_each(|read| on_socket(&|it| read(fd(it), &mut [0], 0)));
    writers().for_each(|write| on_socket(&|it| write(fd(it), b"x", 0)));
    check(&|| READS[0](fd(&empty), &mut [0], 0));
    check(&|| WRITES[0](fd(&full), b"x", 0));
    on_socket(&|it| copies::splice(fd(&empty), fd(it), 0));
    on_socket(&|it| c!(sendfile(fd(it), fd(&regular_file(b"x")), null_mut(), 1)));
    polls::POLLS
        .iter()
        .for_each(|poll| on_socket(&|it| poll(&mut [entry(it, libc::POLLIN)], None)));
    on_socket(&|it| polls::select([&[fd(it)], &[], &[]], null_mut()).0);

    let lonely = TcpListener::bind("127.0.0.1:0").unwrap();
    check(&|| c!(accept(fd(&lonely), null_mut(), null_mut())));
    let (crowded, _first) = connections::full_listener(libc::AF_INET);
    let client = own(c!(socket(libc::AF_INET, libc::SOCK_STREAM, 0)));
    check(&|| connections::connect(fd(&client), &crowded));

    let (pid, input) = children::child();
    check(&|| c!(waitpid(pid, null_mut(), 0)));
    check(&|| c!(waitid(libc::P_PID, pid as _, null_mut(), libc::WEXITED)));
    drop(input);
    c!(waitpid(pid, null_mut(), 0)).unwrap();
}

#[test]
fn a_deadline_gives_etimedout() {
    in_patched_task(|| {
        each_wait(|call| assert_eq!(withy::with_timeout(BRIEF / 5, call), Err(ETIMEDOUT)))
    });
}

#[test]
fn a_cancel_gives_ecanceled_and_sticks() {
    in_virtual_time(|| {
        each_wait(|call| {
            let token = CancelToken::new();
            let (seen, ()) =
                meanwhile(|| token.run(|| patched(|| [call(), call()])), || token.cancel());
            assert_eq!(seen, [Err(ECANCELED); 2]);
        });
    });
}

#[test]
fn the_earlier_of_a_sockets_timeout_and_a_deadline_decides_the_error() {
    in_virtual_time(|| {
        let (quiet, _far) = unix_pair();
        time_out_briefly(&quiet, libc::SO_RCVTIMEO);
        let receive = || patched(|| RECVS[0](fd(&quiet), &mut [0], 0));
        assert_eq!(withy::with_timeout(BRIEF * 5, receive), Err(libc::EAGAIN));
        assert_eq!(withy::with_timeout(BRIEF / 2, receive), Err(ETIMEDOUT));
    });
}

#[test]
fn a_cancelled_call_loses_no_byte() {
    in_patched_task(|| {
        let (bytes, token) = (pattern(PLENTY), CancelToken::new());
        token.cancel();
        for (reader, writer) in pairs() {
            let sent = token.run(|| WRITES[0](fd(&writer), &bytes, 0)).unwrap();
            assert!(sent < PLENTY);
            c!(poll(&mut entry(&reader, libc::POLLIN), 1, -1)).unwrap();
            assert_eq!(token.run(|| READS[0](fd(&reader), &mut [0], 0)), Ok(1));
            drop(writer);
            assert!(read_to_end(&reader) == bytes[1..sent]);
        }
    });
}

#[test]
fn a_task_that_always_finds_data_yields_and_can_be_cancelled() {
    in_patched_task(|| {
        let (zeros, [(peeked, far), (polled, other_far)]) =
            (File::open("/dev/zero").unwrap(), socket_pairs());
        put(&far, b"x");
        put(&other_far, b"x");
        let calls: [&dyn Fn() -> Seen; 3] = [
            &|| READS[0](fd(&zeros), &mut [0], 0),
            &|| RECVS[0](fd(&peeked), &mut [0], libc::MSG_PEEK),
            &|| polls::POLLS[0](&mut [entry(&polled, libc::POLLIN)], None),
        ];
        for call in calls {
            let token = CancelToken::new();
            let spin = || token.run(|| std::iter::repeat_with(call).find(Result::is_err));
            assert_eq!(meanwhile(spin, || token.cancel()).0, Some(Err(ECANCELED)));
        }
        for socket in [peeked, polled] {
            assert_eq!(RECVS[0](fd(&socket), &mut [0], 0), Err(libc::ECONNABORTED));
        }
    });
}

#[test]
fn a_call_that_could_be_under_a_loggers_lock_never_yields() {
    in_patched_task(|| {
        let (file, (near, far)) = (regular_file(&pattern(1000)), tcp_pair());
        set_nonblocking(&far, true);
        let has_yielded = Cell::new(false);
        withy::scope(|scope| {
            scope.spawn_local(|| has_yielded.set(true));
            for _ in 0..500 {
                assert_eq!(READS[0](fd(&file), &mut [0], 0), Ok(1));
                assert_eq!(WRITES[0](fd(&file), b"x", 0), Ok(1));
                assert_eq!(WRITES[0](fd(&near), b"x", 0), Ok(1));
                let _ = READS[0](fd(&far), &mut [0], 0);
            }
            assert!(!has_yielded.get());
        });
    });
}

#[test]
fn a_loop_of_calls_that_never_wait_lets_others_run() {
    in_patched_task(|| {
        let ((quiet, _far), (eager, _eager_far), (empty, _feed)) =
            (unix_pair(), unix_pair(), pipe());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        [fd(&eager), fd(&empty), fd(&listener)].iter().for_each(|it| set_nonblocking(it, true));
        let sink = File::create("/dev/null").unwrap();
        let datagrams = own(c!(socket(libc::AF_INET, libc::SOCK_DGRAM, 0)));
        let address = file(listener.try_clone().unwrap());
        let (pid, input) = children::child();
        let calls: [&dyn Fn() -> Seen; 14] = [
            &|| polls::POLLS[0](&mut [entry(&quiet, libc::POLLIN)], Some(Duration::ZERO)),
            &|| polls::POLLS[1](&mut [entry(&quiet, libc::POLLIN)], Some(Duration::ZERO)),
            &|| polls::select([&[fd(&quiet)], &[], &[]], &mut zeroed()).0,
            &|| RECVS[0](fd(&quiet), &mut [0], libc::MSG_DONTWAIT),
            &|| READS[0](fd(&eager), &mut [0], 0),
            &|| READS[0](fd(&empty), &mut [0], 0),
            &|| c!(accept(fd(&listener), null_mut(), null_mut())),
            &|| SENDS[0](fd(&quiet), b"", 0),
            &|| WRITES[0](fd(&sink), b"x", 0),
            &|| connections::connect(fd(&datagrams), &address),
            &|| c!(waitpid(pid, null_mut(), libc::WNOHANG)),
            &|| c!(waitid(libc::P_PID, pid as _, null_mut(), libc::WEXITED | libc::WNOHANG)),
            &|| c!(getaddrinfo(null(), null(), null(), &mut null_mut())),
            &|| c!(usleep(0)),
        ];
        for (index, call) in calls.into_iter().enumerate() {
            let has_run = Cell::new(false);
            withy::scope(|scope| {
                scope.spawn_local(|| has_run.set(true));
                let mut tries = std::iter::repeat_with(call).take(10_000);
                assert!(tries.any(|_| has_run.get()), "call {index} never yields");
            });
        }
        drop(input);
        c!(waitpid(pid, null_mut(), 0)).unwrap();
    });
}

#[test]
fn a_library_that_retries_after_a_cancel_is_slowed_down() {
    in_virtual_time(|| {
        each_wait(|call| {
            let start = withy::time::now();
            let retry = || (0..30).for_each(|_| assert_eq!(patched(call), Err(ETIMEDOUT)));
            withy::with_timeout(Duration::ZERO, retry);
            assert!(withy::time::now() - start > Duration::from_secs(2));
        });
    });
}
