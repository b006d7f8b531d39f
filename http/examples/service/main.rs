//! A board of notes, on axum and virtual threads: PostgreSQL, TLS, a websocket, `tracing`, timeouts and metrics.

#[path = "../scaffold/mod.rs"]
mod scaffold;

mod database;
mod live;
mod routes;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};

use r2d2_postgres::postgres::Config;
use tracing::level_filters::LevelFilter;
use withy::{Runtime, VirtualThreads};
use withy_http::{Server, Tls};

use crate::database::Database;

/// The most bytes in a note, or in a websocket's message.
const MAX_TEXT: usize = 4096;

/// Serves GET /health, GET and POST /notes, the websocket /live, and GET /metrics.
#[derive(clap::Parser)]
#[command(name = "service")]
struct Flags {
    #[command(flatten)]
    service: scaffold::Service<8080>,

    /// Where PostgreSQL is, as in 'host=/run/postgresql user=me' or a postgres:// URL
    #[arg(long, value_name = "CONFIG")]
    database: String,

    /// How long a request may take, with the reading of its body
    #[arg(long, value_name = "SECONDS", value_parser = scaffold::seconds, default_value = "5")]
    timeout: Duration,

    /// Serve HTTPS, with this PEM file of certificates
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,

    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

fn main() -> ExitCode {
    scaffold::main(|flags: Flags| {
        trace_to_stderr()?;
        let threads = VirtualThreads::new(flags.service.configure(Runtime::new()));
        threads.adopt_threads(true).run(|| serve(&flags))?
    })
}

fn serve(flags: &Flags) -> io::Result<()> {
    // The error leaves out the flag's value, which may hold a password.
    let config: Config = flags.database.parse().map_err(|error| {
        io::Error::other(format!("cannot use --database: {}", database::explain(&error)))
    })?;
    let files = flags.cert.as_deref().zip(flags.key.as_deref());
    let tls = files.map(|(cert, key)| Tls::from_pem(&read(cert)?, &read(key)?)).transpose()?;
    let database = Database::new(config, flags.timeout);
    flags.service.serve(|server| {
        let mut server =
            Server::from(server).max_connections(10_000).max_body_size(MAX_TEXT as u64);
        if let Some(tls) = tls {
            server = server.tls(tls);
        }
        let router = routes::router(database, server.monitor(), flags.timeout);
        server.serve_tower(router)
    })
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
    })
}

/// Shows `tracing`'s events down to the level that `RUST_LOG` gives the rest of the log.
fn trace_to_stderr() -> io::Result<()> {
    let level: LevelFilter = log::max_level().as_str().parse().map_err(io::Error::other)?;
    let subscriber = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level);
    tracing::subscriber::set_global_default(subscriber.finish()).map_err(io::Error::other)
}
