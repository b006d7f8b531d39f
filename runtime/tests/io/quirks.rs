//! Sockets whose readiness says less, or more, than a call would find.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{IP_RECVERR, SO_RCVLOWAT, SOL_IP, SOL_SOCKET};
use withy::io::Green;
use withy_harness::probes::*;
use withy_harness::system::set_option;
use withy_harness::{assert_idle, everywhere, wait_until};

const LOW_WATER: i32 = 100;

/// Sends `len` bytes, and waits until the other end has them.
fn deliver(mut sender: &TcpStream, len: usize) {
    sender.write_all(&vec![0; len]).unwrap();
    wait_until("the bytes are acknowledged", || {
        let mut unacknowledged: libc::c_int = -1;
        #[allow(unsafe_code)]
        // SAFETY: the request writes one `c_int`.
        unsafe {
            libc::ioctl(sender.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged)
        };
        unacknowledged == 0
    });
}

fn assert_reads_below_the_mark(mut socket: impl Read, peer: &TcpStream) {
    let mut buffer = [0; 1000];
    deliver(peer, 150);
    assert_eq!(socket.read(&mut buffer).unwrap(), 150);
    deliver(peer, 8);
    assert_eq!(woken(|| socket.read(&mut buffer[..8])).unwrap(), 8);
}

#[test]
fn a_read_after_a_short_one_takes_bytes_below_the_low_water_mark() {
    everywhere(|| {
        let listener = withy::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket = listener.accept().unwrap().0;
        set_option(&socket, SOL_SOCKET, SO_RCVLOWAT, LOW_WATER);
        assert_reads_below_the_mark(socket, &peer);
    });
}

#[test]
fn a_low_water_mark_that_comes_from_the_listener_hides_no_bytes() {
    everywhere(|| {
        let listener = withy::net::TcpListener::bind("127.0.0.1:0").unwrap();
        set_option(&listener, SOL_SOCKET, SO_RCVLOWAT, LOW_WATER);
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_reads_below_the_mark(listener.accept().unwrap().0, &peer);
    });
}

#[test]
fn a_low_water_mark_that_was_set_before_withy_had_the_socket_hides_no_bytes() {
    everywhere(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = || {
            let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            set_option(&socket, SOL_SOCKET, SO_RCVLOWAT, LOW_WATER);
            (socket, listener.accept().unwrap().0)
        };
        let (socket, peer) = connect();
        assert_reads_below_the_mark(withy::net::TcpStream::from_std(socket).unwrap(), &peer);
        let (socket, peer) = connect();
        assert_reads_below_the_mark(Green::new(socket).unwrap(), &peer);
    });
}

/// A socket that polls as failed for good, since nobody reads its error queue, and a peer for it.
fn with_a_queued_error() -> (Green<UdpSocket>, UdpSocket) {
    let [socket, peer] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    set_option(&socket, SOL_IP, IP_RECVERR, 1);
    // While the peer is connected to itself, it refuses datagrams from anyone else.
    peer.connect(peer.local_addr().unwrap()).unwrap();
    socket.send_to(b"refused", peer.local_addr().unwrap()).unwrap();
    let socket = Green::new(socket).unwrap();
    let refusal = socket.recv_with(|socket| socket.recv(&mut [0])).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    peer.connect(socket.get_ref().local_addr().unwrap()).unwrap();
    (socket, peer)
}

#[test]
fn a_recv_sleeps_while_the_error_queue_is_not_empty_and_still_gets_a_datagram() {
    everywhere(|| {
        let (socket, peer) = with_a_queued_error();
        let (socket, tries) = (Arc::new(socket), Arc::new(AtomicUsize::new(0)));
        for _ in 0..2 {
            let (socket, counted) = (socket.clone(), tries.clone());
            let receive = move |socket: &UdpSocket| {
                counted.fetch_add(1, SeqCst);
                socket.recv(&mut [0; 16])
            };
            let received = start_waiting(move || woken(|| socket.recv_with(receive)));
            if withy::task::current().is_some() {
                assert_idle();
            }
            peer.send(b"datagram").unwrap();
            assert_eq!(received().unwrap(), 8);
            assert!(tries.swap(0, SeqCst) < 200);
        }
    });
}

#[test]
fn a_recv_times_out_while_the_error_queue_is_not_empty_without_spinning() {
    everywhere(|| {
        let ((socket, _peer), mut tries) = (with_a_queued_error(), 0);
        socket.set_read_timeout(Some(10 * SHORT)).unwrap();
        let result = socket.recv_with(|socket| (tries += 1, socket.recv(&mut [0])).1);
        assert_eq!(result.unwrap_err().kind(), ErrorKind::WouldBlock);
        assert!(tries < 50, "{tries} tries");
    });
}
