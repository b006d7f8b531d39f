//! Arguments in, figures out.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

/// Where every server listens: any free port on loopback.
pub const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

/// The first argument, which names what to do.
pub fn job() -> String {
    argument(1, "the job")
}

/// The argument at `position`, or an exit that says `what` was expected there.
pub fn argument<T: FromStr<Err: Display>>(position: usize, what: &str) -> T {
    match std::env::args().nth(position).map(|text| text.parse()) {
        Some(Ok(value)) => value,
        Some(Err(cause)) => refuse(format!("argument {position} must be {what}: {cause}")),
        None => refuse(format!("argument {position} must be {what}")),
    }
}

/// Exits, because this program has no such job.
pub fn unknown(job: &str) -> ! {
    refuse(format!("there is no job {job:?}"))
}

fn refuse(cause: String) -> ! {
    eprintln!("error: {cause}");
    std::process::exit(2)
}

/// Tells the driver where the server accepts, in the demos' words.
pub fn announce(address: SocketAddr) {
    println!("listening on {address}");
}

/// Prints the figures as one JSON object.
pub fn report(figures: &[(&str, f64)]) {
    let fields: Vec<_> = figures.iter().map(|(name, value)| format!("{name:?}: {value}")).collect();
    println!("{{{}}}", fields.join(", "));
}
