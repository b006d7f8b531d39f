//! Sockets pass between std and withy, and from senders that std cannot make.

use std::io::{ErrorKind, Read, Write};
#[cfg(unix)]
use std::os::unix::ffi::OsStrExt;

#[cfg(unix)]
use rustix::fs::{OFlags, fcntl_getfl};
#[cfg(unix)]
use rustix::net::SocketAddrUnix;
#[cfg(unix)]
use withy::net::unix::UnixDatagram;
use withy::net::{Server, TcpListener, TcpStream};
use withy_harness::portable::{AsFd, OWN_TIMEOUT, OwnedFd};
use withy_harness::{assert_idle, everywhere, on_each_runtime};

use crate::fixtures::*;

#[test]
fn into_std_gives_a_blocking_socket_that_the_worker_has_forgotten() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        register(&socket);
        let std = socket.into_std().unwrap();
        #[cfg(unix)]
        assert!(!fcntl_getfl(std.as_fd()).unwrap().contains(OFlags::NONBLOCK));
        poke();
        assert_idle();

        let socket = S::from_std(std).unwrap();
        socket.take().unwrap();
        register(&socket);
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
#[cfg(unix)] // Windows does not tell whether a clone has changed the mode.
fn giving_a_clone_to_std_leaves_the_original_green() {
    fn check<S: Socket>() {
        let (socket, poke) = S::open();
        let std = socket.duplicate().unwrap().into_std().unwrap();
        register(&socket);
        poke();
        socket.take().unwrap();
        #[cfg(unix)]
        assert!(!fcntl_getfl(std.as_fd()).unwrap().contains(OFlags::NONBLOCK));
    }
    on_each_runtime(|| for_each!(socket, check));
}

#[test]
#[cfg(unix)] // Windows does not tell whether a clone has changed the mode.
fn a_listener_that_loses_clients_to_a_blocking_successor_never_blocks_its_worker() {
    on_each_runtime(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let successor = std::net::TcpListener::from(listener.as_fd().try_clone_to_owned().unwrap());
        let server = withy::spawn_local(|| Server::new(listener).serve(|_, _| Ok(())));
        withy::yield_now();
        successor.set_nonblocking(false).unwrap();
        let rival = successor.try_clone().unwrap();
        let is_open = |error: std::io::Error| error.kind() == ErrorKind::WouldBlock;
        let rival =
            std::thread::spawn(move || while rival.accept().map_or_else(is_open, |_| true) {});
        for _ in 0..300 {
            assert_eq!(TcpStream::connect(address).unwrap().read(&mut [0]).unwrap(), 0);
        }
        server.cancel();
        server.join().unwrap().unwrap();
        rustix::net::shutdown(&successor, rustix::net::Shutdown::Both).unwrap();
        rival.join().unwrap();
    });
}

#[test]
fn timeouts_and_bytes_pass_both_ways() {
    everywhere(|| {
        let (socket, mut peer) = TcpStream::pair().unwrap();
        socket.set_read_timeout(Some(SHORT)).unwrap();
        let mut std = socket.into_std().unwrap();
        assert_eq!(std.read(&mut [0]).unwrap_err().kind(), OWN_TIMEOUT);
        let socket = TcpStream::from_std(std).unwrap();
        assert_eq!(socket.receive(1).unwrap_err().kind(), OWN_TIMEOUT);

        socket.set_read_timeout(None).unwrap();
        peer.write_all(b"x").unwrap();
        let mut std = socket.into_std().unwrap();
        assert_eq!((std.read_timeout().unwrap(), std.read(&mut [0]).unwrap()), (None, 1));
    });
}

#[test]
#[should_panic = "closed"]
fn a_closed_socket_has_no_descriptor_to_give() {
    let socket = withy::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.close().unwrap();
    drop(OwnedFd::from(socket));
}

#[test]
#[cfg(unix)] // std has no Unix sockets on Windows.
fn a_datagram_from_a_path_with_no_room_for_its_nul_is_delivered() {
    let folder = tempfile::tempdir().unwrap();
    let mut path = folder.path().join("x").as_os_str().as_bytes().to_vec();
    path.resize(108, b'x');
    let (sender, addr) = (UnixDatagram::unbound().unwrap(), abstract_addr());
    rustix::net::bind(&sender, &SocketAddrUnix::new(path).unwrap()).unwrap();
    let receiver = UnixDatagram::bind_addr(&addr).unwrap();
    sender.send_to_addr(b"hello", &addr).unwrap();
    let (len, from) = receiver.recv_from(&mut [0; 8]).unwrap();
    assert!(len == 5 && from.is_unnamed());
}
