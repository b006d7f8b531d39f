//! The floor: a bare epoll loop, with one `recv` and one `send` for each request, and no runtime.
//! It is no real server, since a client that did not read would stop it.

use bench_kit::cli;
use bench_kit::protocol::{Echo, Fib, Protocol};
use bench_kit::readiness::{Arrivals, take};
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;

/// A connection's key is its descriptor, which is never 0.
const LISTENER: usize = 0;

fn main() -> io::Result<()> {
    match cli::job().as_str() {
        "fib" => serve::<Fib>(),
        "echo" => serve::<Echo>(),
        job => cli::unknown(job),
    }
}

fn serve<P: Protocol>() -> io::Result<()> {
    let listener = TcpListener::bind(cli::ANY_PORT)?;
    listener.set_nonblocking(true)?;
    let mut arrivals = Arrivals::new()?;
    arrivals.watch(&listener, LISTENER)?;
    cli::announce(listener.local_addr()?);

    let mut connections: Vec<Option<(TcpStream, P)>> = Vec::new();
    let mut buffer = vec![0; P::BUFFER];
    let mut keys = Vec::new();
    loop {
        arrivals.wait(&mut keys)?;
        for key in keys.drain(..) {
            if key != LISTENER {
                connections[key]
                    .take_if(|(stream, state)| answer(stream, state, &mut buffer).is_err());
                continue;
            }
            for stream in listener.incoming().map_while(Result::ok) {
                let key = stream.as_raw_fd() as usize;
                stream.set_nodelay(true)?;
                arrivals.watch(&stream, key)?;
                if connections.len() <= key {
                    connections.resize_with(key + 1, || None);
                }
                connections[key] = Some((stream, P::default()));
            }
        }
    }
}

/// Reads once. A client has one request in flight, and the buffer holds a whole one.
fn answer(stream: &mut TcpStream, state: &mut impl Protocol, buffer: &mut [u8]) -> io::Result<()> {
    let input = take(stream, buffer)?;
    stream.write_all(state.answer(input))
}
