//! Sends and receives that take one system call each: datagrams, and peeks.

use std::io;

use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, RecvFlags, SocketAddrAny};

use super::{RECV, SEND, Socket, StdSocket, send_with_backoff};

impl<T: StdSocket> Socket<T> {
    #[inline]
    pub(crate) fn recv(&self, buf: &mut [u8], flags: RecvFlags) -> io::Result<usize> {
        let recv = |socket: &T| Ok(net::recv(socket, &mut *buf, RECV | flags)?.0);
        match self.recv_until_shutdown(recv) {
            Ok(len) => Ok(len.unwrap_or(0)),
            Err(error) => self.failed_recv(buf.len(), error),
        }
    }

    #[inline]
    pub(crate) fn recv_from(
        &self,
        buf: &mut [u8],
        flags: RecvFlags,
    ) -> io::Result<(usize, Option<SocketAddrAny>)> {
        let recv = |socket: &T| Ok(net::recvfrom(socket, &mut *buf, RECV | flags)?);
        Ok(self.recv_until_shutdown(recv)?.map_or((0, None), |(len, _, from)| (len, from)))
    }

    #[inline]
    pub(crate) fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.green.send_with(|socket| Ok(net::send(socket, buf, SEND)?))
    }

    #[inline]
    pub(crate) fn send_to(&self, buf: &[u8], to: &impl SocketAddrArg) -> io::Result<usize> {
        self.green.send_with(|socket| Ok(net::sendto(socket, buf, SEND, to)?))
    }

    pub(crate) fn send_to_unix(&self, buf: &[u8], to: &net::SocketAddrUnix) -> io::Result<usize> {
        send_with_backoff(&self.green, |socket| Ok(net::sendto(socket, buf, SEND, to)?))
    }
}
