//! A cancelled call has had no effect, and leaves its socket usable.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use rustix::event::PollFlags;
#[cfg(unix)]
use withy::net::unix::{UnixListener, UnixStream};
use withy::net::{TcpListener, TcpStream, ToSocketAddrs};
use withy::{CancelToken, Cancelled, Runtime, with_timeout};
use withy_harness::{everywhere, on_each_runtime, within_limit};

use crate::fixtures::*;

#[test]
fn a_timeout_ends_a_wait_and_loses_nothing() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        assert_timed_out(with_timeout(SHORT, || socket.take()));
        poke();
        socket.take().unwrap();
    }
    everywhere(|| for_each!(socket, check));
}

#[test]
fn a_token_ends_a_wait_from_another_thread() {
    fn check<S: Socket>() {
        let (socket, _poke) = S::open();
        let token = CancelToken::new();
        let canceller = token.clone();
        let waiter = start_waiting(move || token.run(|| socket.take()));
        std::thread::spawn(move || canceller.cancel()).join().unwrap();
        assert!(!Cancelled::from_io(&waiter().unwrap_err()).unwrap().is_timeout());
    }
    everywhere(|| for_each!(socket, check));
}

#[test]
fn what_a_cancelled_waiter_leaves_goes_to_the_next() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        let socket = Arc::new(socket);
        let (first, second) = (taking(&socket), taking(&socket));
        poke();
        first.cancel();
        if first.join().unwrap().is_ok() {
            poke();
        }
        second.join().unwrap().unwrap();
        register(&*socket);
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn a_cancelled_write_returns_what_it_sent() {
    fn check<S: Stream>() {
        let (socket, mut peer) = S::pair().unwrap();
        let bytes = more_than_fits(&socket, &peer);
        let sent = with_timeout(SHORT, || socket.put(bytes)).unwrap();
        drop(socket);
        let mut received = Vec::new();
        peer.read_to_end(&mut received).unwrap();
        assert!(0 < sent && sent < bytes.len() && received == bytes[..sent]);
    }
    everywhere(|| for_each!(stream, check));
}

#[test]
fn a_timeout_ends_a_connect_without_trying_the_next_address() {
    everywhere(|| {
        let (_listener, silent) = full_tcp_backlog();
        let next = TcpListener::bind("127.0.0.1:0").unwrap();
        let addrs = [silent, next.local_addr().unwrap()];
        assert_timed_out(with_timeout(SHORT, || TcpStream::connect(&addrs[..])));
        assert!(!reports(&next, PollFlags::IN));

        let hour = Duration::from_secs(3600);
        assert_timed_out(with_timeout(SHORT, || TcpStream::connect_timeout(&silent, hour)));
        let own = TcpStream::connect_timeout(&silent, SHORT).unwrap_err();
        assert_eq!(Cancelled::from_io(&own), None);
    });
}

#[test]
#[cfg(unix)] // std has no Unix sockets on Windows.
fn a_timeout_ends_a_wait_for_a_full_unix_peer() {
    everywhere(|| {
        let (_listener, addr) = full_unix_backlog();
        assert_timed_out(with_timeout(SHORT, || UnixStream::connect_addr(&addr)));
        let (sender, _receiver, addr) = full_datagram_receiver();
        assert_timed_out(with_timeout(SHORT, || sender.send_to_addr(b"x", &addr)));
    });
}

#[test]
fn incoming_reports_a_cancel_once_and_ends() {
    fn check<S: std::fmt::Debug>(mut incoming: impl Iterator<Item = io::Result<S>>) {
        with_timeout(SHORT, || {
            assert_timed_out(incoming.next().unwrap());
            assert!(incoming.next().is_none());
        });
    }
    everywhere(|| {
        check(TcpListener::open().0.incoming());
        #[cfg(unix)]
        check(UnixListener::open().0.incoming());
    });
}

#[test]
fn a_timeout_abandons_a_look_up_and_a_literal_needs_none() {
    within_limit(|| {
        let root = || {
            let (release, released) = channel::<()>();
            let occupant = withy::spawn_blocking(move || released.recv());
            assert_timed_out(with_timeout(SHORT, || "localhost:80".to_socket_addrs()));
            assert_timed_out(with_timeout(SHORT, || ("localhost", 80).to_socket_addrs()));
            assert_eq!("127.0.0.1:80".to_socket_addrs().unwrap().count(), 1);
            assert_eq!(("::1", 80).to_socket_addrs().unwrap().count(), 1);

            release.send(()).unwrap();
            occupant.join().unwrap().unwrap();
            assert!("localhost:80".to_socket_addrs().unwrap().next().unwrap().ip().is_loopback());
        };
        Runtime::new().blocking_threads(1, 1).run(root).unwrap();
    });
}

#[test]
fn a_caller_that_is_cancelled_already_opens_no_connection() {
    everywhere(|| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        assert_timed_out(with_timeout(Duration::ZERO, || TcpStream::connect(tcp.local_addr()?)));
        assert!(!reports(&tcp, PollFlags::IN));
        #[cfg(unix)]
        {
            let addr = abstract_addr();
            let unix = UnixListener::bind_addr(&addr).unwrap();
            assert_timed_out(with_timeout(Duration::ZERO, || UnixStream::connect_addr(&addr)));
            assert!(!reports(&unix, PollFlags::IN));
        }
    });
}
