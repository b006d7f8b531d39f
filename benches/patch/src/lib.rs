//! Blocking code that knows nothing of the patch. `hooked` runs it with withy-patch linked in,
//! `virtual` on virtual threads, and `unhooked` without the patch.

use bench_kit::cli;
use bench_kit::protocol::HTTP_DATE;
use bench_kit::timing::{cpu_seconds, time_each};
use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

/// Times about the cheapest call that has a hook, so that the hook's share is at its largest.
pub fn time_writes() {
    let mut sink = File::options().write(true).open("/dev/null").unwrap();
    time_each(1, |writes| (0..writes).for_each(|_| sink.write_all(b".").unwrap()));
}

/// Serves with `tiny_http`, which starts a thread for each connection. The caller's thread answers.
pub fn serve_tiny_http() {
    let server = tiny_http::Server::http(cli::ANY_PORT).unwrap();
    cli::announce(server.server_addr().to_ip().unwrap());
    let date = tiny_http::Header::from_bytes("Date", HTTP_DATE).unwrap();
    for request in server.incoming_requests() {
        // A client that has gone is the load generator's to report.
        let _ = request.respond(tiny_http::Response::from_data("hello").with_header(date.clone()));
    }
}

/// One client's part in `redis PORT CLIENTS SECONDS`: it returns its number of round trips.
pub type Client = Box<dyn FnOnce() -> u64 + Send>;

/// Connects the clients, has `run_all` run them side by side and sum the results, and reports.
pub fn time_redis(run_all: impl FnOnce(Vec<Client>) -> u64) {
    let port: u16 = cli::argument(2, "Redis's port");
    let server = redis::Client::open(("127.0.0.1", port)).unwrap();
    let connections: Vec<_> = (0..cli::argument(3, "a number of clients"))
        .map(|_| server.get_connection().unwrap())
        .collect();

    let (start, cpu_before) = (Instant::now(), cpu_seconds());
    let end = start + Duration::from_secs_f64(cli::argument(4, "seconds"));
    let client = |connection| Box::new(move || ping_until(connection, end)) as Client;
    let trips = run_all(connections.into_iter().map(client).collect()) as f64;
    let (rate, cpu) = (trips / start.elapsed().as_secs_f64(), cpu_seconds() - cpu_before);
    cli::report(&[("requests", trips), ("rate", rate), ("cpu_us", cpu * 1e6 / trips)]);
}

fn ping_until(mut connection: redis::Connection, end: Instant) -> u64 {
    let ping = redis::cmd("PING");
    let mut trips = 0;
    while Instant::now() < end {
        assert_eq!(ping.query::<String>(&mut connection).unwrap(), "PONG");
        trips += 1;
    }
    trips
}
