//! The load generator: `load JOB PORT SERVER_PID WARM_UP_SECONDS SECONDS [CONNECTIONS]`.
//!
//! `fib`, `echo` and `tiny-http` keep one request in flight on each connection; `connect` makes a
//! connection for each request. Every byte of every reply is checked. It waits for a reply for ever,
//! so the driver gives it a time limit.

use bench_kit::cli;
use bench_kit::protocol::{HTTP_DATE, MESSAGE};
use bench_kit::readiness::{Arrivals, take};
use nix::sys::socket::{setsockopt, sockopt};
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

/// The first Fibonacci number is 1, so this too is its own reply.
const FIB_OF_ONE: &[u8] = b"1\n";

fn main() -> io::Result<()> {
    let job = cli::job();
    let server = SocketAddr::from((Ipv4Addr::LOCALHOST, cli::argument(2, "the server's port")));
    let echoed = |message: Vec<u8>| (message.clone(), message);
    let (message, reply) = match job.as_str() {
        "fib" => echoed(FIB_OF_ONE.to_vec()),
        "echo" => echoed((0..=u8::MAX - 1).cycle().take(MESSAGE).collect()),
        "tiny-http" => {
            let head = format!("HTTP/1.1 200 OK\r\nServer: tiny-http (Rust)\r\nDate: {HTTP_DATE}");
            let reply = head + "\r\nContent-Length: 5\r\n\r\nhello";
            (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(), reply.into_bytes())
        }
        "connect" => return measure(|end, latencies| come_and_go(server, end, latencies)),
        job => cli::unknown(job),
    };
    let mut clients =
        Clients::connect(server, cli::argument(6, "a number of connections"), message, reply)?;
    measure(|end, latencies| clients.ask_until(end, latencies))
}

/// Warms up, then reports on one run of `ask_until`. A run starts and ends with no request in
/// flight, so the CPU time is that of exactly the requests counted.
fn measure(
    mut ask_until: impl FnMut(Instant, &mut Vec<Duration>) -> io::Result<()>,
) -> io::Result<()> {
    let server = clock_getcpuclockid(Pid::from_raw(cli::argument(3, "the server's pid")))?;
    let [warm_up, time] = [4, 5].map(|at| Duration::from_secs_f64(cli::argument(at, "seconds")));
    let cpu = |clock: ClockId| clock.now().map(|time| Duration::from(time).as_secs_f64());
    let own = ClockId::CLOCK_PROCESS_CPUTIME_ID;

    let mut latencies = Vec::with_capacity(1 << 20);
    if !warm_up.is_zero() {
        ask_until(Instant::now() + warm_up, &mut latencies)?;
        latencies.clear();
    }
    let (server_before, own_before, start) = (cpu(server)?, cpu(own)?, Instant::now());
    ask_until(start + time, &mut latencies)?;
    let seconds = start.elapsed().as_secs_f64();
    let (server_cpu, own_cpu) = (cpu(server)? - server_before, cpu(own)? - own_before);

    latencies.sort_unstable();
    let requests = latencies.len() as f64;
    let percentile =
        |rank: usize| latencies[(latencies.len() - 1) * rank / 100].as_secs_f64() * 1e6;
    cli::report(&[
        ("requests", requests),
        ("rate", requests / seconds),
        ("p99_us", percentile(99)),
        ("worst_us", percentile(100)),
        ("cpu_us", server_cpu * 1e6 / requests),
        ("cpu_per_load_cpu", server_cpu / own_cpu),
    ]);
    Ok(())
}

fn come_and_go(server: SocketAddr, end: Instant, latencies: &mut Vec<Duration>) -> io::Result<()> {
    loop {
        let start = Instant::now();
        ask_once(&mut TcpStream::connect(server)?, FIB_OF_ONE, FIB_OF_ONE)?;
        latencies.push(start.elapsed());
        if start >= end {
            return Ok(());
        }
    }
}

fn ask_once(stream: &mut TcpStream, message: &[u8], expected: &[u8]) -> io::Result<()> {
    let mut reply = vec![0; expected.len()];
    stream.write_all(message)?;
    stream.read_exact(&mut reply)?;
    check(&reply, expected)
}

fn check(received: &[u8], expected: &[u8]) -> io::Result<()> {
    if expected.starts_with(received) {
        return Ok(());
    }
    let start = received[..received.len().min(40)].escape_ascii();
    Err(io::Error::other(format!("a wrong reply, which starts \"{start}\"")))
}

struct Client {
    stream: TcpStream,
    asked_at: Instant,
    /// How much of the reply has arrived.
    received: usize,
}

impl Client {
    fn ask(&mut self, message: &[u8], now: Instant) -> io::Result<()> {
        (self.asked_at, self.received) = (now, 0);
        self.stream.write_all(message)
    }
}

/// Connections that all send `message`, and expect `reply`.
struct Clients {
    all: Vec<Client>,
    arrivals: Arrivals,
    message: Vec<u8>,
    reply: Vec<u8>,
}

impl Clients {
    fn connect(
        server: SocketAddr,
        count: usize,
        message: Vec<u8>,
        reply: Vec<u8>,
    ) -> io::Result<Self> {
        let arrivals = Arrivals::new()?;
        let mut all: Vec<Client> = Vec::with_capacity(count);
        for key in 0..count {
            // A reply shows that the last connection was accepted, so no backlog overflows.
            if let Some(last) = all.last_mut() {
                ask_once(&mut last.stream, &message, &reply)?;
            }
            let stream = TcpStream::connect(server)?;
            stream.set_nodelay(true)?;
            // An orderly close would tie up the port for a minute, and later rounds need it.
            setsockopt(&stream, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 })?;
            arrivals.watch(&stream, key)?;
            all.push(Client { stream, asked_at: Instant::now(), received: 0 });
        }
        Ok(Self { all, arrivals, message, reply })
    }

    /// Returns once every connection has had the reply to its last request.
    fn ask_until(&mut self, end: Instant, latencies: &mut Vec<Duration>) -> io::Result<()> {
        let Self { all, arrivals, message, reply } = self;
        all.iter_mut().try_for_each(|client| client.ask(message, Instant::now()))?;
        let mut in_flight = all.len();
        // The spare bytes let a reply that is too long show.
        let mut buffer = vec![0; reply.len() + 64];
        let mut keys = Vec::new();
        while in_flight > 0 {
            arrivals.wait(&mut keys)?;
            for key in keys.drain(..) {
                let client = &mut all[key];
                let part = take(&client.stream, &mut buffer)?;
                check(part, &reply[client.received..])?;
                client.received += part.len();
                if part.is_empty() || client.received < reply.len() {
                    continue;
                }
                let now = Instant::now();
                latencies.push(now - client.asked_at);
                if now < end {
                    client.ask(message, now)?;
                } else {
                    in_flight -= 1;
                }
            }
        }
        Ok(())
    }
}
