//! Sockets in known states, and a way to run one test on each of the six types.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
#[cfg(unix)]
use std::os::linux::net::SocketAddrExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::{Domain, SockRef, Type};
use withy::JoinHandle;
#[cfg(unix)]
use withy::net::unix::{self, UnixDatagram, UnixListener, UnixStream};
use withy::net::{TcpListener, TcpStream, UdpSocket};
use withy_harness::portable::{AsFd, OwnedFd};
pub use withy_harness::probes::{
    SHORT, Waiters, assert_closed, assert_timed_out, start, start_waiting, waiting,
};
use withy_harness::wait_until;

pub use crate::differential::on_withy::scenarios::End;

/// Any of the six socket types, as something that waits for a peer.
pub trait Socket:
    AsFd + Into<OwnedFd> + From<OwnedFd> + Debug + Send + Sync + UnwindSafe + RefUnwindSafe + 'static
{
    type Std: AsFd;

    /// A socket, and a function that gives it one thing to `take`.
    fn open() -> (Self, Poke);
    /// Accepts a connection, or receives a byte.
    fn take(&self) -> io::Result<()>;
    fn close(&self) -> io::Result<()>;
    fn duplicate(&self) -> io::Result<Self>;
    fn options(&self) -> [io::Result<()>; 3];
    fn into_std(self) -> io::Result<Self::Std>;
    fn from_std(socket: Self::Std) -> io::Result<Self>;
}

pub type Poke = Box<dyn Fn() + Send + Sync>;

macro_rules! socket {
    ($type:ty, $std:ty, $open:expr, $take:ident($($arg:expr)?)) => {
        impl Socket for $type {
            type Std = $std;
            fn open() -> (Self, Poke) {
                $open
            }
            fn take(&self) -> io::Result<()> {
                self.$take($($arg)?).map(drop)
            }
            fn close(&self) -> io::Result<()> {
                self.close()
            }
            fn duplicate(&self) -> io::Result<Self> {
                self.try_clone()
            }
            fn options(&self) -> [io::Result<()>; 3] {
                [self.local_addr().map(drop), self.take_error().map(drop), self.set_nonblocking(false)]
            }
            fn into_std(self) -> io::Result<$std> {
                self.into_std()
            }
            fn from_std(socket: $std) -> io::Result<Self> {
                Self::from_std(socket)
            }
        }
    };
}

socket!(TcpStream, std::net::TcpStream, with_peer(), receive(1));
socket!(UdpSocket, std::net::UdpSocket, with_peer(), receive(1));
#[cfg(unix)]
socket!(UnixStream, std::os::unix::net::UnixStream, with_peer(), receive(1));
#[cfg(unix)]
socket!(UnixDatagram, std::os::unix::net::UnixDatagram, with_peer(), receive(1));
socket!(TcpListener, std::net::TcpListener, tcp_listener(), accept());
#[cfg(unix)]
socket!(UnixListener, std::os::unix::net::UnixListener, unix_listener(), accept());

fn with_peer<S: End>() -> (S, Poke) {
    let (socket, peer) = S::pair().unwrap();
    (socket, Box::new(move || assert_eq!(peer.put(b"x").unwrap(), 1)))
}

fn tcp_listener() -> (TcpListener, Poke) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    (listener, Box::new(move || drop(TcpStream::connect(addr).unwrap())))
}

#[cfg(unix)]
fn unix_listener() -> (UnixListener, Poke) {
    let addr = abstract_addr();
    let listener = UnixListener::bind_addr(&addr).unwrap();
    (listener, Box::new(move || drop(UnixStream::connect_addr(&addr).unwrap())))
}

pub trait Stream: End + Socket + Read + Write {}
impl<S: End + Socket + Read + Write> Stream for S {}

/// Calls a generic function for each socket type of a group.
macro_rules! for_each {
    (stream, $check:ident) => {{
        $check::<withy::net::TcpStream>();
        #[cfg(unix)]
        $check::<withy::net::unix::UnixStream>();
    }};
    (end, $check:ident) => {{
        for_each!(stream, $check);
        $check::<withy::net::UdpSocket>();
        #[cfg(unix)]
        $check::<withy::net::unix::UnixDatagram>();
    }};
    (socket, $check:ident) => {{
        for_each!(end, $check);
        $check::<withy::net::TcpListener>();
        #[cfg(unix)]
        $check::<withy::net::unix::UnixListener>();
    }};
}
pub(crate) use for_each;

/// A task on this worker that waits to `take` from the socket.
pub fn taking<S: Socket>(socket: &Arc<S>) -> JoinHandle<io::Result<()>> {
    let socket = socket.clone();
    waiting(move || socket.take())
}

/// Has this worker watch a socket that has nothing to take.
pub fn register(socket: &impl Socket) {
    assert_timed_out(withy::with_timeout(SHORT, || socket.take()));
}

pub fn reports(fd: impl AsFd, condition: PollFlags) -> bool {
    // These two come unasked, and Windows refuses the question.
    let mut fds = [PollFd::new(&fd, condition - PollFlags::ERR - PollFlags::HUP)];
    rustix::event::poll(&mut fds, Some(&Timespec::default())).unwrap();
    fds[0].revents().intersects(condition)
}

pub fn wait_for(fd: impl AsFd, condition: PollFlags) {
    wait_until(&format!("poll reports {condition:?}"), || reports(&fd, condition));
}

/// Random bytes, more than the connection can hold.
pub fn more_than_fits(sender: impl AsFd, receiver: impl AsFd) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; 1 << 20];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        bytes
    });
    SockRef::from(&sender).set_send_buffer_size(100_000).unwrap();
    SockRef::from(&receiver).set_recv_buffer_size(100_000).unwrap();
    &BYTES
}

#[cfg(unix)]
pub fn abstract_addr() -> unix::SocketAddr {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let name =
        format!("withy-test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
    unix::SocketAddr::from_abstract_name(name).unwrap()
}

/// A port that refuses connections for as long as the socket that reserves it lives.
pub fn closed_tcp_port() -> (socket2::Socket, SocketAddr) {
    let socket = socket2::Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let addr = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, addr)
}

/// A port that does not answer for as long as its listener lives.
pub fn full_tcp_backlog() -> (socket2::Socket, SocketAddr) {
    let (listener, addr) = closed_tcp_port();
    listener.listen(0).unwrap();
    std::net::TcpStream::connect(addr).unwrap();
    wait_for(&listener, PollFlags::IN);
    (listener, addr)
}

#[cfg(unix)]
pub fn full_unix_backlog() -> (UnixListener, unix::SocketAddr) {
    let addr = abstract_addr();
    let listener = UnixListener::bind_addr(&addr).unwrap();
    SockRef::from(&listener).listen(0).unwrap();
    UnixStream::connect_addr(&addr).unwrap();
    (listener, addr)
}

/// An unconnected sender, and a receiver that has no room for more from it.
#[cfg(unix)]
pub fn full_datagram_receiver() -> (UnixDatagram, UnixDatagram, unix::SocketAddr) {
    let addr = abstract_addr();
    let (sender, receiver) = (UnixDatagram::unbound(), UnixDatagram::bind_addr(&addr));
    let sender = sender.unwrap();
    sender.set_nonblocking(true).unwrap();
    while sender.send_to_addr(b"filler", &addr).is_ok() {}
    sender.set_nonblocking(false).unwrap();
    (sender, receiver.unwrap(), addr)
}
