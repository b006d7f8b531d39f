//! What the `http_hello` demo does, on a fixed pool of threads: parse, wait for the back end, reply.

use bench_kit::cli;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

/// It closes, because a thread that kept its client would never serve the others.
const REPLY: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 14\r\n\
                     Connection: close\r\n\r\nHello, world!\n";

/// Serves for ever. The listener's backlog is the pool's queue.
pub fn serve(threads: usize, delay: Duration) -> io::Result<()> {
    let listener = TcpListener::bind(cli::ANY_PORT)?;
    cli::announce(listener.local_addr()?);
    thread::scope(|pool| {
        for _ in 0..threads {
            pool.spawn(|| {
                for stream in listener.incoming() {
                    if let Err(cause) = stream.and_then(|stream| answer(stream, delay)) {
                        eprintln!("{cause}");
                    }
                }
            });
        }
    });
    Ok(())
}

fn answer(mut stream: TcpStream, delay: Duration) -> io::Result<()> {
    let mut head = [0; 4096];
    let mut length = 0;
    while let count @ 1.. = stream.read(&mut head[length..])? {
        length += count;
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let parsed = httparse::Request::new(&mut headers).parse(&head[..length]);
        if parsed.map_err(io::Error::other)?.is_complete() {
            thread::sleep(delay);
            return stream.write_all(REPLY.as_bytes());
        }
    }
    Ok(())
}
