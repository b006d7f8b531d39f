//! A board of notes, on virtual threads: PostgreSQL, TLS, a websocket, `tracing`, timeouts and metrics.

#[path = "../scaffold/mod.rs"]
mod scaffold;

mod database;
mod live;
mod metrics;
mod routes;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};

use r2d2_postgres::postgres::Config;
use tracing::level_filters::LevelFilter;
use withy::Runtime;
use withy_http::{Server, Tls};

use crate::database::Database;
use crate::live::Room;
use crate::metrics::Metrics;
use crate::routes::App;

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
        run(flags.service.configure(Runtime::new()), || serve(&flags))?
    })
}

/// Every handler is a virtual thread, and so are the threads that r2d2 and `database` start.
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
fn run<T: Send>(runtime: Runtime, root: impl FnOnce() -> T + Send) -> io::Result<T> {
    withy_patch::VirtualThreads::new(runtime).adopt_threads(true).run(root)
}

/// Where there are no virtual threads, handlers are plain tasks, and each query takes a real thread.
#[cfg(not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")))]
fn run<T: Send>(runtime: Runtime, root: impl FnOnce() -> T + Send) -> io::Result<T> {
    runtime.run(root)
}

fn serve(flags: &Flags) -> io::Result<()> {
    // The error leaves out the flag's value, which may hold a password.
    let config: Config = flags.database.parse().map_err(|error| {
        io::Error::other(format!("cannot use --database: {}", database::explain(&error)))
    })?;
    let files = flags.cert.as_deref().zip(flags.key.as_deref());
    let tls = files.map(|(cert, key)| Tls::from_pem(&read(cert)?, &read(key)?)).transpose()?;
    let app = App {
        database: Database::new(config, flags.timeout),
        room: Room::new(),
        metrics: Metrics::default(),
        timeout: flags.timeout,
    };
    flags.service.serve(|server| {
        let mut server =
            Server::from(server).max_connections(10_000).max_body_size(MAX_TEXT as u64);
        if let Some(tls) = tls {
            server = server.tls(tls);
        }
        server.serve(|request, connection| app.handle(request, connection))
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
