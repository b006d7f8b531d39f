//! What a cancel leaves of a library's connections.

use std::fs::File;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::ptr::null_mut;
use std::time::Duration;

use libc::{ECONNABORTED, ETIMEDOUT, POLLIN};
use withy::{CancelToken, time, with_timeout};
use withy_harness::probes::{HOUR, MS};

use crate::stage::*;
use crate::{copies, polls};

const GRACE: Duration = Duration::from_millis(200);

fn receive(socket: &File) -> Seen {
    RECVS[0](fd(socket), &mut [0; 64], 0)
}

/// Every kind of call that waits for input on a socket.
fn each_input_wait(check: impl Fn(&dyn Fn(&File) -> Seen)) {
    readers().for_each(|read| check(&|it| read(fd(it), &mut [0], 0)));
    polls::POLLS.iter().for_each(|poll| check(&|it| poll(&mut [entry(it, POLLIN)], None)));
    check(&|it| polls::select([&[fd(it)], &[], &[]], null_mut()).0);
    let (_drain, sink) = pipe();
    check(&|it| copies::splice(fd(it), fd(&sink), 0));
}

#[test]
fn after_an_interrupted_wait_no_reply_can_be_read_and_the_peer_sees_the_end() {
    in_patched_task(|| {
        each_input_wait(|wait| {
            for (near, far) in socket_pairs() {
                assert_eq!(with_timeout(MS, || wait(&near)), Err(ETIMEDOUT));
                assert_eq!(receive(&far), Ok(0));
                let _ = SENDS[0](fd(&far), b"stale", libc::MSG_NOSIGNAL);
                SENDS[0](fd(&near), b"next", libc::MSG_NOSIGNAL).unwrap_err();
                // TCP answers the reply with a reset, which one call may report.
                receive(&near).unwrap_err();
                assert_eq!(receive(&near), Err(ECONNABORTED));
            }
        });
    });
}

#[test]
fn a_reply_that_comes_with_the_cancel_is_discarded() {
    in_patched_task(|| {
        each_input_wait(|wait| {
            for (near, far) in socket_pairs() {
                let token = CancelToken::new();
                let both = || (put(&far, &pattern(5000)), token.cancel());
                assert_eq!(meanwhile(|| token.run(|| wait(&near)), both).0, Err(libc::ECANCELED));
                assert_eq!(withy_patch::unpatched(|| receive(&near)), Ok(0));
            }
        });
    });
}

#[test]
fn a_wait_on_a_socket_that_has_been_waited_for_before_gets_no_grace() {
    in_patched_task(|| {
        let ((near, far), token) = (unix_pair(), CancelToken::new());
        assert_eq!(meanwhile(|| receive(&near), || put(&far, b"1")).0, Ok(1));
        let cancel_and_reply =
            || (token.cancel(), withy::yield_now(), SENDS[0](fd(&far), b"2", libc::MSG_NOSIGNAL));
        let (seen, _) = meanwhile(|| token.run(|| receive(&near)), cancel_and_reply);
        assert_eq!(seen, Err(libc::ECANCELED));
    });
}

#[test]
fn an_interrupted_send_severs_its_stream_and_write_all_reports_the_timeout() {
    in_patched_task(|| {
        for (near, far) in socket_pairs() {
            let write = || std::io::Write::write_all(&mut &near, &pattern(4 * PLENTY));
            assert_eq!(with_timeout(MS, write).unwrap_err().raw_os_error(), Some(ETIMEDOUT));
            assert_eq!(receive(&near), Err(ECONNABORTED));
            assert!(read_to_end(&far).len() < 4 * PLENTY);
        }
    });
}

#[test]
fn a_poll_severs_each_of_its_connected_streams_and_nothing_else() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
    in_patched_task(|| {
        let ((tcp, _tcp_far), (reader, writer)) = (tcp_pair(), pipe());
        let address =
            SocketAddr::from_abstract_name(format!("severing-{}", std::process::id())).unwrap();
        let _unix_far = UnixListener::bind_addr(&address).unwrap();
        let unix = file(UnixStream::connect_addr(&address).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
        datagrams.connect(datagrams.local_addr().unwrap()).unwrap();
        let mut all = [fd(&tcp), fd(&unix), fd(&reader), fd(&listener), fd(&datagrams)]
            .map(|it| entry(&it, POLLIN));
        assert_eq!(with_timeout(MS, || polls::POLLS[0](&mut all, None)), Err(ETIMEDOUT));

        assert_eq!([receive(&tcp), receive(&unix)], [Err(ECONNABORTED); 2]);
        put(&writer, b"x");
        assert_eq!(READS[0](fd(&reader), &mut [0], 0), Ok(1));
        let _client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        listener.accept().unwrap();
        datagrams.send(b"x").unwrap();
        assert_eq!(datagrams.recv(&mut [0]).unwrap(), 1);
    });
}

#[test]
fn a_librarys_own_timeout_and_withys_own_sockets_sever_nothing() {
    use std::io::{Read, Write};
    in_patched_task(|| {
        let (near, far) = unix_pair();
        time_out_briefly(&near, libc::SO_RCVTIMEO);
        assert_eq!(receive(&near), Err(libc::EAGAIN));
        put(&far, b"x");
        assert_eq!(receive(&near), Ok(1));

        let (mut near, mut far) = withy::net::unix::UnixStream::pair().unwrap();
        with_timeout(MS, || near.read(&mut [0])).unwrap_err();
        far.write_all(b"x").unwrap();
        assert_eq!(near.read(&mut [0]).unwrap(), 1);
    });
}

/// Asks a new peer, which replies after `delay`.
fn ask(delay: Duration) -> Seen {
    let (near, far) = unix_pair();
    withy::spawn(move || {
        withy::sleep(delay).map(|()| SENDS[0](fd(&far), b"!", libc::MSG_NOSIGNAL))
    });
    patched(|| receive(&near))
}

#[test]
fn waits_that_begin_after_a_cancel_share_one_grace() {
    in_virtual_time(|| {
        // Each cancel has a grace of its own.
        for _ in 0..2 {
            let start = time::now();
            let answered = with_timeout(Duration::ZERO, || {
                (0..100).take_while(|_| ask(30 * MS) == Ok(1)).count()
            });
            assert_eq!((answered, time::now() - start), (6, GRACE));
        }
    });
}

#[test]
fn a_pool_that_checks_its_connections_loses_one_to_a_cancel() {
    in_virtual_time(|| {
        let lost = with_timeout(MS, || (0..100).take_while(|_| ask(20 * MS).is_err()).count());
        assert_eq!(lost, 1);
    });
}

#[test]
fn the_grace_grows_until_a_slow_server_can_answer_and_no_further() {
    in_virtual_time(|| {
        let lost = with_timeout(Duration::ZERO, || {
            (0..100).take_while(|_| ask(3 * GRACE).is_err()).count()
        });
        assert_eq!(lost, 2);
        let start = time::now();
        with_timeout(Duration::ZERO, || (0..6).for_each(|_| assert_eq!(ask(HOUR), Err(ETIMEDOUT))));
        assert_eq!(time::now() - start, (1 + 2 + 4 + 8 + 8 + 8) * GRACE);
    });
}

#[test]
fn a_send_that_meets_a_reset_half_way_never_hides_it() {
    on_workers(1, || {
        let bytes = pattern(64 * PLENTY);
        for round in 0..300 {
            let (near, far) = tcp_pair();
            std::thread::scope(|scope| {
                scope.spawn(move || {
                    (0..round % 10 + 1).for_each(|_| _ = READS[0](fd(&far), &mut [0; 100_000], 0));
                    reset(far);
                });
                let sent = patched(|| SENDS[0](fd(&near), &bytes, libc::MSG_NOSIGNAL));
                assert!([sent, receive(&near)].contains(&Err(libc::ECONNRESET)), "{sent:?}");
            });
        }
    });
}
