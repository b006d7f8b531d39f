//! Sends and receives that take one system call each: datagrams, and peeks.

use std::io;

use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, RecvFlags, SocketAddrAny};

use super::{Socket, StdSocket, opened};
use crate::sys::{self, SEND};

impl<T: StdSocket> Socket<T> {
    #[inline]
    pub(crate) fn recv(&self, buf: &mut [u8], flags: RecvFlags) -> io::Result<usize> {
        let recv = |socket: &T| sys::recv(socket, buf, flags);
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
        let recv = |socket: &T| sys::recv_from(socket, buf, flags);
        Ok(self.recv_until_shutdown(recv)?.unwrap_or((0, None)))
    }

    #[inline]
    pub(crate) fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.green.send_with(opened(|socket: &T| Ok(net::send(socket, buf, SEND)?)))
    }

    #[inline]
    pub(crate) fn send_to(&self, buf: &[u8], to: &impl SocketAddrArg) -> io::Result<usize> {
        self.green.send_with(opened(|socket: &T| Ok(net::sendto(socket, buf, SEND, to)?)))
    }
}
