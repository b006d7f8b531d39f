//! Unix's names for what the tests do with sockets on every system.

#[cfg(unix)]
pub use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
/// A stream of std's that comes in pairs, and whose bytes arrive at once.
#[cfg(unix)]
pub use std::os::unix::net::UnixStream as PairedStream;

/// withy's twin of it.
#[cfg(windows)]
pub use withy_net::TcpStream as LocalStream;
/// withy's twin of it.
#[cfg(unix)]
pub use withy_net::unix::UnixStream as LocalStream;

#[cfg(windows)]
pub use self::windows::*;

/// How a call fails when its socket's own timeout runs out.
pub const OWN_TIMEOUT: std::io::ErrorKind =
    if cfg!(windows) { std::io::ErrorKind::TimedOut } else { std::io::ErrorKind::WouldBlock };

/// Two connected streams, of std's or of withy's: `UnixStream`s, or on Windows `TcpStream`s.
pub fn stream_pair<S: From<OwnedFd>>() -> (S, S) {
    #[cfg(unix)]
    let (near, far) = PairedStream::pair().unwrap();
    #[cfg(windows)]
    let (near, far) = tcp_pair();
    (OwnedFd::from(near).into(), OwnedFd::from(far).into())
}

/// [`stream_pair`], of std's.
pub fn std_pair() -> (PairedStream, PairedStream) {
    stream_pair()
}

#[cfg(windows)]
mod windows {
    use std::net::TcpListener;
    pub use std::net::TcpStream as PairedStream;
    use std::os::windows::io::AsSocket;

    pub use rustix::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
    use rustix::net::sockopt;

    /// `AsSocket`, by the other name.
    pub trait AsFd: AsSocket {
        /// `as_socket`.
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.as_socket()
        }
    }

    impl<T: AsSocket> AsFd for T {}

    /// As a Unix pair does, it delays no write and holds a fixed amount.
    pub(super) fn tcp_pair() -> (PairedStream, PairedStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = PairedStream::connect(listener.local_addr().unwrap()).unwrap();
        let ends = [near, listener.accept().unwrap().0];
        for end in &ends {
            end.set_nodelay(true).unwrap();
            sockopt::set_socket_send_buffer_size(end, 100_000).unwrap();
            sockopt::set_socket_recv_buffer_size(end, 100_000).unwrap();
        }
        ends.into()
    }
}
