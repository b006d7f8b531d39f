//! Where a server under test listens: on a Unix socket, where bytes arrive at once and so suit virtual
//! time, or on Windows on loopback.

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

#[cfg(unix)]
mod unix {
    pub use withy::net::unix::UnixListener as Listener;
    use withy::net::unix::UnixStream;

    /// What the log calls a client.
    pub const PEER: &str = "a Unix socket";

    pub struct Place(tempfile::TempDir);

    impl Place {
        pub fn listen() -> (Listener, Self) {
            let folder = tempfile::tempdir().unwrap();
            (Listener::bind(folder.path().join("socket")).unwrap(), Self(folder))
        }

        pub fn connect(&self) -> UnixStream {
            UnixStream::connect(self.0.path().join("socket")).unwrap()
        }
    }
}

#[cfg(windows)]
mod windows {
    use rustix::net::sockopt;
    pub use withy::net::TcpListener as Listener;
    use withy::net::{SocketAddr, TcpStream};

    /// A port follows it.
    pub const PEER: &str = "127.0.0.1:";

    /// As on a Unix socket, a connection holds a fixed amount.
    const ROOM: usize = 100_000;

    pub struct Place(SocketAddr);

    impl Place {
        pub fn listen() -> (Listener, Self) {
            let listener = Listener::bind("127.0.0.1:0").unwrap();
            sockopt::set_socket_send_buffer_size(&listener, ROOM).unwrap();
            sockopt::set_socket_recv_buffer_size(&listener, ROOM).unwrap();
            let address = listener.local_addr().unwrap();
            (listener, Self(address))
        }

        pub fn connect(&self) -> TcpStream {
            let stream = TcpStream::connect(self.0).unwrap();
            stream.set_nodelay(true).unwrap();
            sockopt::set_socket_send_buffer_size(&stream, ROOM).unwrap();
            sockopt::set_socket_recv_buffer_size(&stream, ROOM).unwrap();
            stream
        }
    }
}
