//! What the servers say, apart from how they wait.

use std::io::{self, Read, Write};

/// The size of a message to the echo server.
pub const MESSAGE: usize = 64 * 1024;

/// The `Date` of the `tiny_http` server's replies. It is fixed, so that each of their bytes is known.
pub const HTTP_DATE: &str = "Thu, 01 Jan 2026 00:00:00 GMT";

/// One connection's side of a conversation.
pub trait Protocol: Default + Send + 'static {
    /// How much to read at a time.
    const BUFFER: usize;

    /// What to send in return for `input`.
    fn answer<'a>(&'a mut self, input: &'a [u8]) -> &'a [u8];
}

/// Sends back what it gets.
#[derive(Default)]
pub struct Echo;

impl Protocol for Echo {
    /// With room to spare every read is short, which tells a runtime not to try another at once.
    const BUFFER: usize = 2 * MESSAGE;

    fn answer<'a>(&'a mut self, input: &'a [u8]) -> &'a [u8] {
        input
    }
}

/// A number on each line, and its Fibonacci number in return. It checks less than the fib demo
/// does, which is to the peers' advantage.
#[derive(Default)]
pub struct Fib {
    unfinished: u8,
    replies: Vec<u8>,
}

impl Protocol for Fib {
    const BUFFER: usize = 1024;

    fn answer<'a>(&'a mut self, input: &'a [u8]) -> &'a [u8] {
        self.replies.clear();
        for byte in input {
            match byte {
                b'0'..=b'9' => {
                    self.unfinished = self.unfinished.saturating_mul(10).saturating_add(byte - b'0')
                }
                b'\n' => {
                    let reply = fib(self.unfinished.min(45));
                    writeln!(self.replies, "{reply}").expect("a Vec takes every write");
                    self.unfinished = 0;
                }
                _ => {}
            }
        }
        &self.replies
    }
}

fn fib(n: u8) -> u64 {
    match n {
        0..=2 => 1,
        _ => fib(n - 1) + fib(n - 2),
    }
}

/// Answers on a stream that blocks, or seems to, until the client leaves.
pub fn converse<P: Protocol>(mut stream: impl Read + Write) -> io::Result<()> {
    let mut protocol = P::default();
    let mut buffer = vec![0; P::BUFFER];
    while let count @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(protocol.answer(&buffer[..count]))?;
    }
    Ok(())
}
