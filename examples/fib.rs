//! A Fibonacci server: one blocking handler, served in five ways.
//!
//! Tasks make waiting cheap, but a task that computes keeps its worker from all the others. The pool
//! isolates a computation, but the trip there costs more than a small one. So by default a task
//! serves each client, and only large numbers go to the pool.

mod fibonacci;
mod scaffold;

use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use fibonacci::protocol::{BadRequest, Parser, READ_SIZE, push_error, push_number};
use fibonacci::{DEFAULT_MAX_N, QUICK, fib};
use scaffold::{DRAIN_TIMEOUT, Service};
use withy::net::TcpStream;
use withy::sync::Semaphore;
use withy::{CancelToken, Cancelled, Runtime, shield, unblock};

/// The largest `n` that costs no more than asking whether it is time to yield.
const TRIVIAL: u8 = 8;

/// Answers each number with its Fibonacci number: 10 gives 55.
#[derive(clap::Parser)]
#[command(name = "fib")]
struct Flags {
    #[command(flatten)]
    service: Service<25003>,

    /// Where the work is done
    #[arg(long, default_value = "offload")]
    mode: Mode,

    /// The largest number to accept; at most 93, whose answer fills 64 bits
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_N)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=93))]
    max_n: u8,

    /// Close a connection when a read or a write has waited this long [default: never]
    #[arg(long, value_name = "SECONDS", value_parser = scaffold::seconds)]
    idle_timeout: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// One client at a time
    Sequential,
    /// A thread for each client
    Threads,
    /// A task for each client, and every request on the pool
    Pool,
    /// A task for each client, which also computes
    Tasks,
    /// A task for each client, and large numbers on the pool
    Offload,
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        // `unblock` panics if the pool has no thread and gets none. With one, a job waits its turn.
        let runtime = match flags.mode {
            Mode::Sequential | Mode::Tasks => Runtime::new(),
            // The pool grows on demand, so with a high enough limit it is a thread for each job.
            Mode::Threads => Runtime::new().blocking_threads(1, 1 << 20),
            Mode::Pool | Mode::Offload => Runtime::new().blocking_threads(1, 256),
        };
        flags.service.run(runtime, |server| {
            let handler = Handler::new(&flags)?;
            let limit = if let Mode::Sequential = flags.mode { 1 } else { usize::MAX };
            let server = server.max_connections(limit).io_timeout(flags.idle_timeout);
            server.serve(|stream, stopping| {
                let serve = || stopping.run(|| handler.serve(&stream, stopping));
                if let Mode::Threads = flags.mode { unblock(serve) } else { serve() }
            })
        })
    })
}

struct Handler {
    mode: Mode,
    max_n: u8,
    /// Keeps large numbers to a few at a time, so that the workers still get their share of the cores.
    turns: Semaphore,
    /// Cancelled when the requests in flight at a shutdown have had their time.
    overdue: CancelToken,
}

impl Handler {
    fn new(flags: &Flags) -> io::Result<Self> {
        let turns =
            Semaphore::new(thread::available_parallelism().map_or(2, |cores| cores.get().max(2)));
        Ok(Self { mode: flags.mode, max_n: flags.max_n, turns, overdue: overdue()? })
    }

    /// Serves one client. It is the same code in a task and on a thread.
    ///
    /// A shutdown cancels all of it but the parts [`in_flight`](Self::in_flight). A quick request has
    /// none of those, which makes this cheaper than entering the token for each read.
    fn serve(&self, mut stream: &TcpStream, stopping: &CancelToken) -> io::Result<()> {
        let mut parser = Parser::new(self.max_n);
        let (mut input, mut replies) = ([0; READ_SIZE], Vec::new());
        loop {
            let len = if parser.is_mid_request() {
                self.in_flight(|| stream.read(&mut input))?
            } else if stopping.is_cancelled() && !scaffold::has_late_input(stream) {
                self.in_flight(|| scaffold::hang_up_at_stop(stream));
                return Ok(());
            } else {
                match stream.read(&mut input) {
                    Err(error) if scaffold::is_stop(&error, stopping) => continue,
                    result => result?,
                }
            };
            for request in parser.requests(&input[..len]) {
                match request {
                    Ok(n) => {
                        if n > QUICK {
                            self.send(stream, &mut replies)?;
                        }
                        push_number(&mut replies, self.compute(n)?);
                    }
                    Err(cause @ BadRequest::TooLong) => {
                        push_error(&mut replies, cause);
                        self.send(stream, &mut replies)?;
                        self.in_flight(|| scaffold::hang_up(stream));
                        return Err(io::Error::other(cause));
                    }
                    Err(cause) => push_error(&mut replies, cause),
                }
            }
            self.send(stream, &mut replies)?;
            if len == 0 {
                return Ok(());
            }
        }
    }

    /// Runs a part of a request that has begun. A shutdown ends it only once it is overdue.
    #[cold]
    fn in_flight<T>(&self, part: impl FnOnce() -> T) -> T {
        shield(|| self.overdue.run(part))
    }

    /// Sends the replies so far. One call does that, unless the client is slow to read.
    #[inline(always)]
    fn send(&self, mut stream: &TcpStream, replies: &mut Vec<u8>) -> io::Result<()> {
        if replies.is_empty() {
            return Ok(());
        }
        let sent = match stream.write(replies) {
            Err(error) if Cancelled::from_io(&error).is_some() => 0,
            result => result?,
        };
        if sent < replies.len() {
            self.in_flight(|| stream.write_all(&replies[sent..]))?;
        }
        replies.clear();
        Ok(())
    }

    #[inline]
    fn compute(&self, n: u8) -> io::Result<u64> {
        match self.mode {
            Mode::Pool => unblock(|| self.fib_until_overdue(n)),
            Mode::Offload if n > QUICK => {
                let _turn = self.in_flight(|| self.turns.acquire())?;
                unblock(|| self.fib_until_overdue(n))
            }
            _ if n <= TRIVIAL => Ok(fib(n)),
            _ => {
                shield(withy::checkpoint)?; // Hundreds of quick numbers in one read add up.
                self.fib_until_overdue(n)
            }
        }
    }

    /// Nothing can interrupt a computation from outside, so it has to look up now and then.
    fn fib_until_overdue(&self, n: u8) -> io::Result<u64> {
        if n <= QUICK {
            Ok(fib(n))
        } else if self.overdue.is_cancelled() {
            Err(io::Error::other("the server stopped before the answer was computed"))
        } else {
            Ok(self.fib_until_overdue(n - 1)? + self.fib_until_overdue(n - 2)?)
        }
    }
}

/// Keeps the time on a plain thread, since in some modes every worker may be computing.
fn overdue() -> io::Result<CancelToken> {
    let (terminated, overdue) = (withy::os::termination()?, CancelToken::new());
    let token = overdue.clone();
    thread::Builder::new().name("overdue".into()).spawn(move || {
        if terminated.cancelled().is_ok() {
            thread::sleep(DRAIN_TIMEOUT);
            token.cancel();
        }
    })?;
    Ok(overdue)
}
