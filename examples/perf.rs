//! A load generator for the fib server: a task for each connection, all on one thread.
//!
//! `spawn_local` keeps the tasks on one worker, so they share their tally with no lock.

mod scaffold;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::num::NonZero;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use withy::channel;
use withy::net::TcpStream;

/// Asks a fib server in a closed loop, and reports the rate and the latency.
#[derive(clap::Parser)]
#[command(name = "perf")]
struct Flags {
    /// The server's address
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:25003")]
    address: String,

    /// How many connections ask at once
    #[arg(long, value_name = "N", default_value = "1")]
    connections: NonZero<usize>,

    /// How long to go on; Ctrl-C ends it sooner
    #[arg(long, value_name = "S", default_value = "10", value_parser = scaffold::seconds)]
    seconds: Duration,

    /// The line to send
    #[arg(long, value_name = "TEXT", default_value = "1", value_parser = one_line)]
    #[arg(allow_negative_numbers = true)]
    request: String,
}

/// Anything else would not get exactly one reply.
fn one_line(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        line if line.is_empty() || line.contains('\n') => {
            Err("expected one line that is not blank")
        }
        line => Ok(format!("{line}\n")),
    }
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| withy::Runtime::new().run(|| measure(&flags))?)
}

fn measure(flags: &Flags) -> io::Result<()> {
    let about_server = |error| io::Error::other(format!("{}: {error}", flags.address));
    let streams = (0..flags.connections.get()).map(|_| TcpStream::connect(&flags.address));
    let streams = streams.collect::<io::Result<Vec<_>>>().map_err(about_server)?;
    let interrupted = withy::os::termination()?;

    let tally = Rc::new(RefCell::new(Tally::default()));
    let (failed, failures) = channel::unbounded();
    for stream in streams {
        let (request, tally, failed) = (flags.request.clone(), tally.clone(), failed.clone());
        // When the root returns, `run` cancels these tasks.
        withy::task::Builder::new().spawn_local(move || {
            let _ = ask(&stream, &request, &tally).map_err(|error| failed.send(error));
        })?;
    }

    let start = Instant::now();
    let (mut reported, mut reported_at) = (0, start);
    for second in (1..).map(Duration::from_secs) {
        let end = start + second.min(flags.seconds);
        if let Ok(error) = interrupted.run(|| withy::with_deadline(end, || failures.recv())) {
            return Err(about_server(error));
        }
        if interrupted.is_cancelled() {
            break;
        }
        let (total, now) = (tally.borrow().total, Instant::now());
        let rate = (total - reported) as f64 / (now - reported_at).as_secs_f64();
        writeln!(io::stdout(), "{rate:.0} reqs/sec")?;
        (reported, reported_at) = (total, now);
        if second >= flags.seconds {
            break;
        }
    }
    tally.borrow().report(start.elapsed())
}

/// Asks, and asks again as soon as the reply is in, until something fails.
fn ask(mut stream: &TcpStream, request: &str, tally: &RefCell<Tally>) -> io::Result<()> {
    let (mut reader, mut reply) = (BufReader::with_capacity(128, stream), Vec::new());
    loop {
        let start = Instant::now();
        stream.write_all(request.as_bytes())?;
        reply.clear();
        if reader.by_ref().take(128).read_until(b'\n', &mut reply)? == 0 {
            return Err(io::Error::other("the server closed the connection"));
        }
        if !reply.trim_ascii().iter().all(u8::is_ascii_digit) {
            let reply = reply.trim_ascii().escape_ascii();
            return Err(io::Error::other(format!("the server replied \"{reply}\"")));
        }
        tally.borrow_mut().record(start.elapsed());
    }
}

/// How many requests took how long.
#[derive(Default)]
struct Tally {
    total: u64,
    /// Keyed by nanoseconds, cut to 8 significant bits so that the map stays small.
    counts: BTreeMap<u64, u64>,
}

impl Tally {
    fn record(&mut self, latency: Duration) {
        let nanos = latency.as_nanos() as u64;
        let cut = nanos.max(1).ilog2().saturating_sub(7);
        *self.counts.entry(nanos >> cut << cut).or_default() += 1;
        self.total += 1;
    }

    /// The latency that `per_mille` in 1,000 requests did not exceed.
    fn percentile(&self, per_mille: u64) -> Option<Duration> {
        let mut seen = 0;
        self.counts.iter().find_map(|(&nanos, count)| {
            seen += count;
            (seen * 1000 >= self.total * per_mille).then(|| Duration::from_nanos(nanos))
        })
    }

    fn report(&self, elapsed: Duration) -> io::Result<()> {
        writeln!(io::stdout(), "total: {} requests in {:.2} s", self.total, elapsed.as_secs_f64())?;
        for (name, per_mille) in
            [("p50", 500), ("p90", 900), ("p99", 990), ("p99.9", 999), ("max", 1000)]
        {
            let latency =
                self.percentile(per_mille).ok_or_else(|| io::Error::other("no reply came"))?;
            writeln!(io::stdout(), "{name}: {latency:.1?}")?;
        }
        Ok(())
    }
}
