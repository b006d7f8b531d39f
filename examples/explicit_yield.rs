//! The fib server on std's own sockets, with every wait written out.
//!
//! A task says what it waits for, `Recv(socket)` or `Send(socket)`, and the worker runs other tasks
//! until the socket is ready. withy's sockets make the same waits inside `accept`, `read` and `write`.

#[allow(dead_code, reason = "only fib drains, and so asks whether a request is under way")]
mod fibonacci;
mod scaffold;

use std::cell::Cell;
use std::io::{self, ErrorKind::WouldBlock, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use fibonacci::protocol::{BadRequest, Parser, READ_SIZE, push_error, push_number};
use fibonacci::{DEFAULT_MAX_N, QUICK, fib};
use scaffold::Listen;
use scaffold::system::borrow;
use withy::io::{Wait, wait};

/// Serves Fibonacci numbers, as fib does, on std's sockets and one thread.
#[derive(clap::Parser)]
#[command(name = "explicit_yield")]
struct Flags {
    #[command(flatten)]
    listen: Listen<25003>,
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        // `unblock` panics if the pool has no thread and gets none. With one, a job waits its turn.
        let runtime = withy::Runtime::new().blocking_threads(1, 256);
        runtime.run(|| serve(&flags.listen.bind()?.into_std()?))?
    })
}

fn serve(listener: &TcpListener) -> io::Result<()> {
    // Readiness is a hint: a call may still find nothing to do, and must not block the worker then.
    listener.set_nonblocking(true)?;
    loop {
        wait(Wait::Recv(borrow(&listener)))?;
        match listener.accept() {
            Ok((stream, peer)) => spawn_handler(stream, peer)?,
            Err(error) if error.kind() == WouldBlock => {}
            Err(error) => pause(&error)?,
        }
    }
}

/// Keeps the client waiting for as long as no stack can be had.
fn spawn_handler(stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
    // A failed spawn drops its closure, which must not take the client with it.
    let client = Rc::new(Cell::new(Some(stream)));
    loop {
        let client = client.clone();
        let spawned = withy::task::Builder::new().spawn_local(move || {
            let stream = client.take().expect("only one spawn succeeds");
            handle(stream).unwrap_or_else(|error| log::info!("closing {peer}: {error}"));
        });
        match spawned {
            Ok(_detached) => return Ok(()),
            Err(error) => pause(&error)?,
        }
    }
}

fn pause(cause: &io::Error) -> io::Result<()> {
    log::warn!("cannot take a connection: {cause}");
    Ok(withy::sleep(Duration::from_secs(1))?)
}

fn handle(stream: TcpStream) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    let mut parser = Parser::new(DEFAULT_MAX_N);
    let (mut input, mut replies) = ([0; READ_SIZE], Vec::new());
    loop {
        let len = recv(&stream, &mut input)?;
        for request in parser.requests(&input[..len]) {
            match request {
                Ok(n) if n <= QUICK => push_number(&mut replies, fib(n)),
                Ok(n) => {
                    send(&stream, &mut replies)?;
                    push_number(&mut replies, withy::unblock(|| fib(n)));
                }
                Err(cause) => push_error(&mut replies, cause),
            }
            if let Err(cause @ BadRequest::TooLong) = request {
                send(&stream, &mut replies)?;
                stream.set_nonblocking(false)?; // `from_std` keeps the flag, and this must wait.
                scaffold::hang_up(&withy::net::TcpStream::from_std(stream)?);
                return Err(io::Error::other(cause));
            }
        }
        send(&stream, &mut replies)?;
        if len == 0 {
            return Ok(());
        }
    }
}

fn recv(mut stream: &TcpStream, input: &mut [u8]) -> io::Result<usize> {
    loop {
        wait(Wait::Recv(borrow(stream)))?;
        match stream.read(input) {
            Err(error) if error.kind() == WouldBlock => {}
            result => return result,
        }
    }
}

fn send(mut stream: &TcpStream, replies: &mut Vec<u8>) -> io::Result<()> {
    while !replies.is_empty() {
        wait(Wait::Send(borrow(stream)))?;
        match stream.write(replies) {
            Err(error) if error.kind() == WouldBlock => {}
            sent => drop(replies.drain(..sent?)),
        }
    }
    Ok(())
}
