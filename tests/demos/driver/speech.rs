//! One request and its reply for each server, so that a test can be written once for all.

use super::{Client, Server};

#[derive(Clone, Copy)]
pub struct Speech {
    /// The server's command line. It asks for one worker, so that clients have to share it.
    pub line: &'static str,
    pub request: &'static str,
    pub reply: &'static str,
}

pub const FIB: Speech = Speech { line: "fib --workers 1", request: "10\n", reply: "55\n" };
pub const EXPLICIT_YIELD: Speech = Speech { line: "explicit_yield", ..FIB };
pub const ECHO: Speech = Speech { line: "selector_echo", request: "echo\n", reply: "echo\n" };
pub const REVERSE: Speech =
    Speech { line: "reverse --workers 1", request: "00005abcde", reply: "00005edcba" };
pub const HTTP: Speech = Speech {
    line: "http_hello --workers 1",
    request: "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    reply: "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: 14\r\n\
            date: ***, ** *** **** **:**:** GMT\r\n\r\nHello, world!\n",
};

impl Speech {
    /// The reply after which the server closes.
    pub fn last_reply(self) -> String {
        self.reply.replace("date:", "connection: close\r\ndate:")
    }

    pub fn start(self) -> Server {
        Server::start(self.line)
    }

    #[track_caller]
    pub fn ask(self, client: &mut Client) {
        client.send(self.request).expect(self.reply);
    }

    /// A new client that has had one reply, so the server has surely accepted it.
    #[track_caller]
    pub fn served_client(self, server: &Server) -> Client {
        let mut client = server.connect();
        self.ask(&mut client);
        client
    }

    /// Has the server read the first byte of a request, and returns the rest of it.
    #[track_caller]
    pub fn begin_request(self, client: &mut Client) -> &'static str {
        // One small write arrives whole, so the reply shows that the extra byte was read too.
        let (first, rest) = self.request.split_at(1);
        client.send([self.request, first].concat()).expect(self.reply);
        rest
    }
}
