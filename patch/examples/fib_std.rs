//! The Fibonacci server as plain std code: a thread for each client, which also computes.
//!
//! With `--virtual-threads`, `main` is wrapped and nothing else changes. The clients then share a few
//! kernel threads, and still none waits for another's large number: a worker leaves a task that computes
//! behind, and goes on with the rest.

#[expect(dead_code, reason = "`fib` shares it, and needs more")]
mod fibonacci;

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use clap::Parser as _;
use fibonacci::protocol::{BadRequest, Parser, READ_SIZE, push_error, push_number};
use fibonacci::{DEFAULT_MAX_N, QUICK, fib};
use withy_patch::VirtualThreads;

/// Answers each number with its Fibonacci number: 10 gives 55.
#[derive(clap::Parser)]
#[command(name = "fib_std")]
struct Flags {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:25003")]
    listen: String,

    /// Make each thread a virtual one
    #[arg(long, alias = "virtual")]
    virtual_threads: bool,

    /// How many workers run the virtual threads; 0 is one for each core
    #[arg(long, value_name = "N", default_value_t = 1, requires = "virtual_threads")]
    workers: usize,
}

fn main() -> ExitCode {
    let flags = Flags::parse();
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("warn"));
    let serve = || listen(flags.listen.trim());
    let result = if flags.virtual_threads {
        let threads = VirtualThreads::new(withy::Runtime::new().workers(flags.workers));
        threads.adopt_threads(true).run(serve).flatten()
    } else {
        serve()
    };
    let Err(error) = result;
    eprintln!("fib_std: {error}");
    ExitCode::FAILURE
}

fn listen(address: &str) -> io::Result<std::convert::Infallible> {
    let listener = TcpListener::bind(address).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
    })?;
    writeln!(io::stdout(), "listening on {}", listener.local_addr()?)?;
    loop {
        let started = listener.accept().and_then(|(stream, peer)| {
            let serve = move || serve(stream).inspect_err(|error| log::info!("{peer}: {error}"));
            thread::Builder::new().spawn(serve)
        });
        if let Err(error) = started {
            log::warn!("cannot take a client: {error}");
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn serve(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut parser = Parser::new(DEFAULT_MAX_N);
    let (mut input, mut replies) = ([0; READ_SIZE], Vec::new());
    loop {
        let len = stream.read(&mut input)?;
        for request in parser.requests(&input[..len]) {
            match request {
                Ok(n) => {
                    if n > QUICK {
                        stream.write_all(replies.drain(..).as_slice())?;
                    }
                    push_number(&mut replies, fib(n));
                }
                Err(cause @ BadRequest::TooLong) => {
                    push_error(&mut replies, cause);
                    stream.write_all(&replies)?;
                    return hang_up(stream);
                }
                Err(cause) => push_error(&mut replies, cause),
            }
        }
        stream.write_all(replies.drain(..).as_slice())?;
        if len == 0 {
            return Ok(());
        }
    }
}

/// Closing a socket with unread input resets it, and the client could lose the last reply.
fn hang_up(stream: TcpStream) -> io::Result<()> {
    stream.shutdown(Shutdown::Write)?;
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    io::copy(&mut stream.take(1 << 20), &mut io::sink()).map(drop)
}
