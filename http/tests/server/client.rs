//! An HTTP/1 client that sends what it is given, and reads responses strictly.

use std::io::{self, BufRead, BufReader, Read, Write};

use withy_harness::portable::LocalStream;

pub struct Client<S = LocalStream>(pub BufReader<S>);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The status and the body.
    pub fn said(&self) -> String {
        format!("{} {}", self.status, String::from_utf8_lossy(&self.body))
    }
}

impl<S: Read + Write> Client<S> {
    pub fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.strip_suffix("\r\n").map(str::to_ascii_lowercase)
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// A response, up to its body.
    pub fn head(&mut self) -> Reply {
        let lines = std::iter::repeat_with(|| self.line().expect("the connection ends in a head"));
        let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
        Reply { status: head[9..12].parse().unwrap(), head, body: Vec::new() }
    }

    /// The next chunk, which is empty at the body's end. `None` if the connection ends first.
    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(&self.line()?, 16).unwrap();
        let chunk = self.bytes(size);
        assert_eq!(self.line()?, "");
        Some(chunk)
    }

    pub fn reply(&mut self) -> Reply {
        let mut reply = self.head();
        if let Some(length) = reply.header("content-length") {
            reply.body = self.bytes(length.parse().unwrap());
        } else if reply.header("transfer-encoding") == Some("chunked") {
            let chunks = std::iter::repeat_with(|| self.chunk().expect("the body is cut short"));
            reply.body = chunks.take_while(|chunk| !chunk.is_empty()).collect::<Vec<_>>().concat();
        } else {
            self.0.read_to_end(&mut reply.body).unwrap();
        }
        reply
    }

    /// Waits for the end, and fails if anything comes first.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(io::read_to_string(&mut self.0).unwrap(), "");
    }
}
