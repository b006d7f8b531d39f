//! The jobs in which virtual threads move or pass their worker's gate, and the same server on plain tasks.

#[expect(dead_code, reason = "`on-withy` runs the rest")]
#[path = "../../../withy/src/workers.rs"]
mod workers;

use bench_kit::cli;
use bench_kit::protocol::{Fib, converse};
use std::io;
use std::time::Duration;
use withy::net::TcpListener;
use withy::{Handle, Runtime};
use withy_patch::VirtualThreads;

fn virtually<T: Send>(workers: usize, job: fn() -> T) -> io::Result<T> {
    VirtualThreads::new(Runtime::new().workers(workers)).run(job)
}

fn fib() -> io::Result<()> {
    let listener = TcpListener::bind(cli::ANY_PORT)?;
    cli::announce(listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept()?;
        stream.set_nodelay(true)?;
        withy::spawn(move || converse::<Fib>(stream));
    }
}

fn main() -> io::Result<()> {
    let workers = || cli::argument(2, "a number of workers");
    match cli::job().as_str() {
        "uneven" => virtually(workers(), workers::uneven),
        "round-trip-across" => virtually(workers(), workers::round_trip),
        "fib" => virtually(1, fib)?,
        "plain-fib" => withy::run(fib),
        "recorded-fib" => withy::run(|| {
            withy::spawn(|| Handle::current().unwrap().record(Duration::from_secs(60)));
            fib()
        }),
        job => cli::unknown(job),
    }
}
