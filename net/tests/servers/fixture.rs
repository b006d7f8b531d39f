//! A server in a task, and clients for it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::SocketAddr;

use withy::net::framed::{self, Format};
use withy::net::{Server, TcpListener, TcpStream};
use withy::{CancelToken, JoinHandle};

pub struct Service {
    pub address: SocketAddr,
    pub task: JoinHandle<io::Result<()>>,
}

impl Service {
    pub fn start(
        serve: impl FnOnce(Server<TcpListener>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        Self { address, task: withy::spawn(|| serve(Server::new(listener))) }
    }

    pub fn reverse(format: Format) -> Self {
        Self::start(move |server| framed::serve(server, format, reverse))
    }

    /// A new client that has sent `bytes`.
    pub fn send(&self, bytes: &str) -> TcpStream {
        let client = TcpStream::connect(self.address).unwrap();
        send(&client, bytes);
        client
    }

    /// A new client whose line has come back from [`echo_lines`].
    pub fn served_client(&self) -> TcpStream {
        let client = self.send("hello\n");
        expect(&client, "hello\n");
        client
    }

    pub fn stop(self) {
        self.task.cancel();
        self.task.join().unwrap().unwrap();
    }
}

pub fn reverse(mut body: Vec<u8>) -> io::Result<Vec<u8>> {
    body.reverse();
    Ok(body)
}

/// Echoes each line, but for those that ask for a failure.
pub fn echo_lines(stream: impl Read + Write, draining: &CancelToken) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    while !draining.run(|| reader.fill_buf())?.is_empty() {
        let mut line = String::new();
        reader.read_line(&mut line)?;
        match line.split_once(' ') {
            Some(("fail", cause)) => return Err(io::Error::other(cause.to_owned())),
            Some(("panic", cause)) => panic!("{cause}"),
            _ => reader.get_mut().write_all(line.as_bytes())?,
        }
    }
    Ok(())
}

pub fn send(mut client: impl Write, bytes: &str) {
    client.write_all(bytes.as_bytes()).unwrap();
}

#[track_caller]
pub fn expect(mut client: impl Read, bytes: &str) {
    let mut got = vec![0; bytes.len()];
    client.read_exact(&mut got).unwrap();
    assert_eq!(String::from_utf8_lossy(&got), bytes);
}

/// A server that closes with bytes unread resets the connection, so that counts too.
#[track_caller]
pub fn expect_close(mut client: impl Read) {
    let outcome = client.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
}

/// The captured log lines that contain `text`.
pub fn logged(text: &str) -> Vec<String> {
    withy_harness::logs().into_iter().filter(|line| line.contains(text)).collect()
}
