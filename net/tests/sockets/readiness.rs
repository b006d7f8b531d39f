//! Every event reaches its waiters, and none keeps a worker busy.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::PollFlags;
use socket2::SockRef;
#[cfg(unix)]
use withy::net::unix::UnixStream;
use withy::net::{TcpListener, TcpStream, UdpSocket};
use withy_harness::{assert_idle, in_virtual_time, on_each_runtime};

use crate::fixtures::*;

#[test]
fn bytes_that_come_with_the_close_are_read_before_the_end() {
    fn check<S: Stream>() {
        let (socket, mut peer) = S::pair().unwrap();
        let reader = waiting(move || io::read_to_string(socket));
        peer.write_all(b"bye").unwrap();
        drop(peer);
        assert_eq!(reader.join().unwrap().unwrap(), "bye");
    }
    on_each_runtime(|| for_each!(stream, check));
}

#[test]
fn a_half_closed_stream_leaves_the_worker_idle() {
    fn check<S: Stream>() {
        let (mut socket, peer) = S::pair().unwrap();
        register(&socket);
        peer.shutdown(Shutdown::Write).unwrap();
        assert_idle();

        let bytes = more_than_fits(&socket, &peer);
        let writer = waiting(move || socket.write_all(bytes));
        assert_idle();
        assert_eq!(io::copy(&mut { peer }, &mut io::sink()).unwrap(), bytes.len() as u64);
        writer.join().unwrap().unwrap();
    }
    on_each_runtime(|| for_each!(stream, check));
}

#[test]
fn a_hang_up_that_nobody_waits_for_leaves_the_worker_idle() {
    fn check<S: End + Socket>() {
        let (socket, peer) = S::pair().unwrap();
        register(&socket);
        // For UDP, the hang-up is an error from a port that takes nothing from this socket.
        if peer.shutdown(Shutdown::Both).is_err() {
            let peer = SockRef::from(&peer);
            peer.connect(&peer.local_addr().unwrap()).unwrap();
            socket.put(b"x").unwrap();
        } else {
            socket.shutdown(Shutdown::Both).unwrap();
        }
        assert_idle();
    }
    on_each_runtime(|| for_each!(end, check));
}

#[test]
fn input_that_nobody_waits_for_leaves_the_worker_idle_and_is_kept() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        register(&socket);
        poke();
        assert_idle();
        socket.take().unwrap();
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn an_error_alone_wakes_a_udp_receiver() {
    withy_harness::skip_if!(
        withy_harness::system::is_wine(),
        "Wine 8 can lose this error, for std too"
    );
    on_each_runtime(|| {
        let (socket, peer) = UdpSocket::pair().unwrap();
        peer.connect(peer.local_addr().unwrap()).unwrap();
        let socket = Arc::new(socket);
        let receiver = taking(&socket);
        socket.send(b"anyone?").unwrap();
        let kind =
            if cfg!(windows) { ErrorKind::ConnectionReset } else { ErrorKind::ConnectionRefused };
        assert_eq!(receiver.join().unwrap().unwrap_err().kind(), kind);
    });
}

#[test]
fn five_waiters_are_served_by_five_peers_that_come_together() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        let socket = Arc::new(socket);
        let waiters = [(); 5].map(|()| taking(&socket));
        (0..5).for_each(|_| poke());
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn waiters_on_one_socket_are_served_in_order() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "threads on one socket are served in any order"
    );
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        let socket = Arc::new(socket);
        for waiter in [(); 5].map(|()| taking(&socket)) {
            poke();
            waiter.join().unwrap().unwrap();
        }
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn workers_runtimes_and_threads_can_wait_on_one_socket() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        let waiters = Waiters::default();
        let take = || waiters.call(|| socket.take()).unwrap();
        thread::scope(|threads| {
            threads.spawn(take);
            threads.spawn(|| withy::run(take));
            withy::scope(|tasks| {
                (0..6).for_each(|_| drop(tasks.spawn(take)));
                waiters.wait_for(8);
                (0..8).for_each(|_| poke());
            });
        });
        register(&socket);
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
fn a_reader_and_a_writer_wait_on_one_stream_at_once() {
    fn check<S: Stream>() {
        let (socket, mut peer) = S::pair().unwrap();
        let bytes = more_than_fits(&socket, &peer);
        let socket = Arc::new(socket);
        let reader = taking(&socket);
        let writer = waiting(move || socket.put(bytes));
        peer.write_all(b"x").unwrap();
        reader.join().unwrap().unwrap();
        assert_eq!(io::copy(&mut peer, &mut io::sink()).unwrap(), bytes.len() as u64);
        assert_eq!(writer.join().unwrap().unwrap(), bytes.len());
    }
    on_each_runtime(|| for_each!(stream, check));
}

#[test]
#[cfg(unix)] // std has no Unix sockets on Windows.
fn connecting_to_a_full_unix_backlog_succeeds_later() {
    on_each_runtime(|| {
        let (listener, addr) = full_unix_backlog();
        let client = waiting(move || UnixStream::connect_addr(&addr)?.write_all(b"second"));
        listener.accept().unwrap();
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "second");
        client.join().unwrap().unwrap();
    });
}

/// Virtual time moves only while no task and no descriptor is ready, so a wait that spins never ends.
#[test]
#[cfg(unix)] // std has no Unix sockets on Windows.
fn waiting_for_a_full_unix_peer_does_not_spin() {
    in_virtual_time(|| {
        let minute = Duration::from_secs(60);
        let (_listener, addr) = full_unix_backlog();
        assert_timed_out(withy::with_timeout(minute, || UnixStream::connect_addr(&addr)));

        let (sender, _receiver, addr) = full_datagram_receiver();
        sender.set_write_timeout(Some(minute)).unwrap();
        let start = withy::time::now();
        assert_eq!(sender.send_to_addr(b"x", &addr).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!((withy::time::now() - start).as_secs(), 60);
    });
}

fn stays_idle_after_urgent_data(receive: fn(&TcpStream) -> io::Result<usize>) {
    on_each_runtime(move || {
        let (socket, mut peer) = TcpStream::pair().unwrap();
        let reader = waiting(move || receive(&socket));
        SockRef::from(&peer).send_out_of_band(b"!").unwrap();
        assert_idle();
        peer.write_all(b"plain").unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 5);
    });
}

#[test]
fn urgent_data_leaves_a_readers_worker_idle() {
    stays_idle_after_urgent_data(|socket| socket.get(&mut [0; 8]));
}

#[test]
fn urgent_data_leaves_the_worker_of_a_task_that_only_looks_idle() {
    stays_idle_after_urgent_data(|socket| socket.peek(&mut [0; 8]));
    stays_idle_after_urgent_data(|socket| {
        withy::io::wait(withy::io::Wait::Recv(withy_harness::portable::AsFd::as_fd(socket)))?;
        socket.get(&mut [0; 8])
    });
}

#[test]
fn a_read_after_a_short_one_tries_before_it_gives_up() {
    fn check<S: Stream>() {
        let (socket, peer) = S::pair().unwrap();
        let arrive = || {
            peer.put(b"x").unwrap();
            wait_for(&socket, PollFlags::IN);
        };
        arrive();
        assert_eq!(socket.receive(8).unwrap(), b"x");
        arrive();
        assert_eq!(withy::with_timeout(Duration::ZERO, || socket.receive(8)).unwrap(), b"x");
        arrive();
        socket.set_timeouts(Some(Duration::from_nanos(1)), None).unwrap();
        assert_eq!(socket.receive(8).unwrap(), b"x");
        arrive();
        socket.set_nonblocking(true).unwrap();
        assert_eq!(socket.receive(8).unwrap(), b"x");
    }
    on_each_runtime(|| for_each!(stream, check));
}

#[test]
fn the_backlog_holds_more_than_stds_128_connections() {
    on_each_runtime(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let limit = std::fs::read_to_string("/proc/sys/net/core/somaxconn");
        let count = limit.map_or(200, |limit| limit.trim().parse::<usize>().unwrap().min(200));
        (0..count).for_each(|_| drop(TcpStream::connect(listener.local_addr().unwrap()).unwrap()));
        assert_eq!(listener.incoming().take(count).flatten().count(), count);
    });
}
