//! The least that serves many sockets on one thread: edge-triggered epoll, and a read that does not
//! wait. The sockets stay in blocking mode, so a write always sends everything.

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, recv};
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};

/// Tells which sockets have had input since it last said so.
pub struct Arrivals {
    epoll: Epoll,
    events: Vec<EpollEvent>,
}

impl Arrivals {
    /// Watches nothing yet.
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        Ok(Self { epoll, events: vec![EpollEvent::empty(); 1024] })
    }

    /// Reports `socket` as `key` until it closes.
    pub fn watch(&self, socket: impl AsFd, key: usize) -> io::Result<()> {
        let interest = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        Ok(self.epoll.add(socket, EpollEvent::new(interest, key as u64))?)
    }

    /// Waits for input, with no timeout, and appends the keys of the sockets that have some.
    pub fn wait(&mut self, keys: &mut Vec<usize>) -> io::Result<()> {
        let count = match self.epoll.wait(&mut self.events, EpollTimeout::NONE) {
            Err(Errno::EINTR) => 0,
            result => result?,
        };
        keys.extend(self.events[..count].iter().map(|event| event.data() as usize));
        Ok(())
    }
}

/// Reads what has arrived, which may be nothing. The end of the stream is an error.
pub fn take<'a>(stream: &TcpStream, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    match recv(stream.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Ok(count) => Ok(&buffer[..count]),
        Err(Errno::EAGAIN) => Ok(&[]),
        Err(cause) => Err(cause.into()),
    }
}
