//! A client on std's sockets, so that the tests do not lean on what they test.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, sockopt};

use super::PATIENCE;

pub struct Client {
    reader: BufReader<TcpStream>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect_timeout(&address, PATIENCE).unwrap())
    }

    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { reader: BufReader::with_capacity(512, stream) }
    }

    pub fn address(&self) -> SocketAddr {
        self.stream().local_addr().unwrap()
    }

    pub fn stream(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stream().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Repeats `request` without reading, until the server has stopped taking more. Returns how many
    /// went out whole.
    pub fn flood(&mut self, request: &str) -> usize {
        let batch = request.repeat(64 * 1024 / request.len() + 1);
        self.stream().set_write_timeout(Some(Duration::from_millis(100))).unwrap();
        sockopt::set_socket_send_buffer_size(self.stream(), 64 * 1024).unwrap();
        let mut sent = 0;
        while let Ok(len) = rustix::net::send(
            self.stream(),
            &batch.as_bytes()[sent % request.len()..],
            SendFlags::NOSIGNAL,
        ) {
            sent += len;
            assert!(sent < 256 << 20, "the server takes input without limit");
        }
        sent / request.len()
    }

    pub fn stop_sending(&mut self) -> &mut Self {
        self.stream().shutdown(Shutdown::Write).unwrap();
        self
    }

    /// Leaves with a reset, and frees its port at once. A close would do neither while a child that
    /// another test is starting has a copy of the socket.
    pub fn reset(self) {
        rustix::net::connect_unspec(self.stream()).unwrap();
    }

    /// A `*` in `expected` stands for any byte.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) -> &mut Self {
        let expected = expected.as_ref();
        let mut received = Vec::new();
        let result = self.reader.by_ref().take(expected.len() as u64).read_to_end(&mut received);
        let fits = |(got, wanted): (&u8, &u8)| got == wanted || *wanted == b'*';
        let [got, wanted] = [&received, expected].map(<[u8]>::escape_ascii);
        assert!(
            received == expected
                || (received.len() == expected.len() && received.iter().zip(expected).all(fits)),
            "got {:.300} ({result:?}), not {:.300}",
            got.to_string(),
            wanted.to_string()
        );
        self
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.reader.read_line(&mut line).unwrap();
        line
    }

    /// The server closes the connection, with nothing more to say.
    #[track_caller]
    pub fn expect_close(&mut self) {
        match self.reader.fill_buf() {
            Ok(more) => assert!(more.is_empty(), "got {}, not a close", more.escape_ascii()),
            Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
        }
    }

    /// The server ends the stream, with nothing more to say and no reset.
    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(self.reader.fill_buf().unwrap().escape_ascii().to_string(), "");
    }

    /// Whether the connection is open, with nothing to read right now.
    pub fn is_waiting(&self) -> bool {
        let peeked =
            rustix::net::recv(self.stream(), &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        self.reader.buffer().is_empty() && peeked == Err(rustix::io::Errno::AGAIN)
    }
}
