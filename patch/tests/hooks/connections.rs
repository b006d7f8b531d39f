//! `connect`, `accept` and `accept4`.

use std::ffi::c_int;
use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{AF_INET, AF_UNIX, EAGAIN, EBADF, EINPROGRESS, EINVAL, ENOTSOCK};
use withy_harness::wait_until;

use crate::stage::*;

const ACCEPTS: [fn(c_int) -> Seen; 2] = [
    |fd| c!(accept(fd, null_mut(), null_mut())),
    |fd| c!(accept4(fd, &mut zeroed(), &mut 16, libc::SOCK_CLOEXEC)),
];

fn socket(domain: c_int) -> File {
    own(c!(socket(domain, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0)))
}

/// A socket with a free loopback port, or a free abstract name.
fn bound(domain: c_int) -> File {
    let sin_addr = libc::in_addr { s_addr: libc::INADDR_LOOPBACK.to_be() };
    let address = libc::sockaddr_in { sin_family: domain as u16, sin_addr, ..zeroed() };
    let socket = socket(domain);
    c!(bind(fd(&socket), (&raw const address).cast(), if domain == AF_UNIX { 2 } else { 16 }))
        .unwrap();
    socket
}

/// A listener with room for one connection.
fn listener(domain: c_int) -> File {
    let socket = bound(domain);
    c!(listen(fd(&socket), 0)).unwrap();
    socket
}

/// A listener whose backlog is full, and the connection that fills it.
pub fn full_listener(domain: c_int) -> (File, File) {
    let (listener, client) = (listener(domain), socket(domain));
    connect(fd(&client), &listener).unwrap();
    c!(poll(&mut entry(&listener, libc::POLLIN), 1, -1)).unwrap();
    (listener, client)
}

pub fn connect(client: c_int, server: &File) -> Seen {
    let (mut address, mut len) = (zeroed(), 16);
    c!(getsockname(fd(server), &mut address, &mut len)).unwrap();
    c!(connect(client, &address, len))
}

#[test]
fn accept_waits_for_a_client_and_no_mode_changes() {
    both(|| {
        for (accept, domain) in ACCEPTS.into_iter().zip([AF_INET, AF_UNIX]) {
            let (listener, client) = (listener(domain), socket(domain));
            let (accepted, connected) =
                meanwhile(|| accept(fd(&listener)), || connect(fd(&client), &listener));
            assert_eq!(connected, Ok(0));
            assert!(![&listener, &client, &own(accepted)].into_iter().any(is_nonblocking));
            assert_eq!(connect(fd(&client), &listener), Err(libc::EISCONN));
        }
    });
}

#[test]
fn accept_honours_the_timeout_and_the_mode() {
    both(|| {
        for accept in ACCEPTS {
            let [timed, hurried] = [AF_INET; 2].map(listener);
            time_out_briefly(&timed, libc::SO_RCVTIMEO);
            set_nonblocking(&hurried, true);
            assert_eq!((accept(fd(&timed)), accept(fd(&hurried))), (Err(EAGAIN), Err(EAGAIN)));
        }
    });
}

#[test]
fn accept_refuses_at_once_what_is_no_listener() {
    both(|| {
        for accept in ACCEPTS {
            let (connected, _far) = tcp_pair();
            assert_eq!(accept(fd(&connected)), Err(EINVAL));
            assert_eq!(accept(fd(&regular_file(b""))), Err(ENOTSOCK));
            assert_eq!(accept(BAD), Err(EBADF));
        }
    });
}

#[test]
fn connect_reports_a_refusal_and_bad_descriptors() {
    both(|| {
        for domain in [AF_INET, AF_UNIX] {
            let (deaf, client) = (bound(domain), socket(domain));
            assert_eq!(connect(fd(&client), &deaf), Err(libc::ECONNREFUSED));
            assert!(!is_nonblocking(&client));
            assert_eq!(connect(fd(&regular_file(b"")), &deaf), Err(ENOTSOCK));
            assert_eq!(connect(BAD, &deaf), Err(EBADF));
        }
    });
}

#[test]
fn connect_honours_the_timeout_and_the_mode() {
    both(|| {
        for (domain, first, again) in
            [(AF_INET, EINPROGRESS, libc::EALREADY), (AF_UNIX, EAGAIN, EAGAIN)]
        {
            let (listener, _first) = full_listener(domain);
            let [timed, hurried] = [domain; 2].map(socket);
            time_out_briefly(&timed, libc::SO_SNDTIMEO);
            set_nonblocking(&hurried, true);
            for client in [&timed, &hurried] {
                assert_eq!(connect(fd(client), &listener), Err(first));
                assert_eq!(connect(fd(client), &listener), Err(again));
            }
            assert!(!is_nonblocking(&timed) && is_nonblocking(&hurried));
        }
    });
}

#[test]
fn a_shutdown_ends_a_connect_and_the_socket_can_try_again() {
    both(|| {
        let ((full, _first), client) = (full_listener(AF_INET), socket(AF_INET));
        let abort = || c!(shutdown(fd(&client), libc::SHUT_RDWR));
        let (connected, _) = meanwhile(|| connect(fd(&client), &full), abort);
        // Which of the two depends on the kernel's version.
        assert!(matches!(connected, Err(libc::ECONNRESET | libc::EPIPE)), "{connected:?}");
        assert_eq!(connect(fd(&client), &bound(AF_INET)), Err(libc::ECONNREFUSED));
        assert_eq!(connect(fd(&client), &listener(AF_INET)), Ok(0));
    });
}

#[test]
fn connect_waits_for_room_in_a_unix_backlog() {
    both(|| {
        let ((listener, _first), client) = (full_listener(AF_UNIX), socket(AF_UNIX));
        let make_room = || own(ACCEPTS[0](fd(&listener)));
        assert_eq!(meanwhile(|| connect(fd(&client), &listener), make_room).0, Ok(0));
    });
}

#[test]
fn a_socket_that_polls_as_ready_but_is_not_lets_the_worker_sleep() {
    // Virtual time moves only while the worker has nothing to do.
    in_virtual_time(|| {
        let ((listener, _first), client) = (full_listener(AF_UNIX), socket(AF_UNIX));
        let connect = || patched(|| connect(fd(&client), &listener));
        assert_eq!(withy::with_timeout(100 * BRIEF, connect), Err(libc::ETIMEDOUT));
    });
}

#[test]
fn workers_that_race_for_each_connection_never_block() {
    on_workers(3, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let accepted = AtomicUsize::new(0);
        withy::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| {
                    while patched(|| listener.accept()).is_ok() {
                        accepted.fetch_add(1, SeqCst);
                    }
                });
            }
            for count in 1..=100 {
                let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                wait_until("the client is accepted", || accepted.load(SeqCst) == count);
            }
            // A task that had blocked its worker would never see this.
            scope.cancel();
        });
    });
}
