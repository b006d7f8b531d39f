//! An HTTP/2 client at the level of frames, so that it can do what no library would.

use std::io::{ErrorKind, Read, Write};

use withy_harness::portable::LocalStream;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;

pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// `:status: 200` and `:status: 500`, from HPACK's static table.
pub const OK: u8 = 0x88;
pub const SERVER_ERROR: u8 = 0x8e;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

pub struct Http2<S = LocalStream>(pub S);

impl<S: Read + Write> Http2<S> {
    pub fn new(mut stream: S) -> Self {
        stream.write_all(PREFACE).unwrap();
        Self::after_preface(stream)
    }

    pub fn after_preface(stream: S) -> Self {
        let mut client = Self(stream);
        client.send(SETTINGS, 0, 0, &[]);
        client.next(SETTINGS);
        client.send(SETTINGS, ACK, 0, &[]);
        client
    }

    pub fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        let frame = [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat();
        self.0.write_all(&frame).unwrap();
    }

    /// Sends a request's head. With `END_STREAM` it has no body.
    pub fn request(&mut self, stream: u32, method: &str, path: &str, flags: u8) {
        self.request_with(stream, method, path, &[], flags);
    }

    pub fn request_with(
        &mut self,
        stream: u32,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        flags: u8,
    ) {
        let literal = |(name, value): (&str, &str)| {
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()]
                .concat()
        };
        let fields =
            [(":method", method), (":scheme", "http"), (":path", path), (":authority", "a")];
        let block: Vec<_> = fields.iter().chain(headers).copied().flat_map(literal).collect();
        self.send(HEADERS, END_HEADERS | flags, stream, &block);
    }

    pub fn get(&mut self, stream: u32, path: &str) {
        self.request(stream, "GET", path, END_STREAM);
    }

    pub fn reset(&mut self, stream: u32) {
        const CANCEL: u32 = 8;
        self.send(RST_STREAM, 0, stream, &CANCEL.to_be_bytes());
    }

    /// `None` at the connection's end.
    pub fn frame(&mut self) -> Option<Frame> {
        let mut head = [0; 9];
        match self.0.read_exact(&mut head) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return None,
            read => read.unwrap(),
        }
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.0.read_exact(&mut payload).unwrap();
        let stream = u32::from_be_bytes(head[5..].try_into().unwrap());
        Some(Frame { kind: head[3], flags: head[4], stream, payload })
    }

    /// Skips to the next frame of this kind.
    #[track_caller]
    pub fn next(&mut self, kind: u8) -> Frame {
        let found = std::iter::from_fn(|| self.frame()).find(|frame| frame.kind == kind);
        found.unwrap_or_else(|| panic!("the connection ended before a frame of type {kind}"))
    }

    /// The body of the only response that is under way.
    pub fn body(&mut self) -> String {
        let mut body = Vec::new();
        loop {
            let frame = self.next(DATA);
            body.extend(frame.payload);
            if frame.flags & END_STREAM != 0 {
                return String::from_utf8(body).unwrap();
            }
        }
    }

    /// Reads to the connection's end, and gives the types of the frames.
    pub fn rest(&mut self) -> Vec<u8> {
        std::iter::from_fn(|| self.frame()).map(|frame| frame.kind).collect()
    }
}
