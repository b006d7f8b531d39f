//! A server's life: its workers, a task dump on SIGUSR1, and a clean end on SIGINT or SIGTERM.

use std::io;

use withy::net::{Server, TcpListener};
use withy::os::termination;
use withy::{Handle, Runtime};

use super::system::log_dumps;
use super::{DRAIN_TIMEOUT, Listen};

/// The flags of a server whose default port is `PORT`.
#[derive(clap::Args)]
pub struct Service<const PORT: u16> {
    #[command(flatten)]
    listen: Listen<PORT>,

    /// How many threads run tasks [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,

    /// Make each socket call by itself, and not in batches through io_uring
    #[arg(long)]
    no_batch_io: bool,
}

impl<const PORT: u16> Service<PORT> {
    /// Listens, and runs `serve` as the root task of `runtime`. SIGINT or SIGTERM cancels it.
    pub fn run(
        &self,
        runtime: Runtime,
        serve: impl FnOnce(Server<TcpListener>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.configure(runtime).run(|| self.serve(serve))?
    }

    pub fn configure(&self, runtime: Runtime) -> Runtime {
        runtime.workers(self.workers.unwrap_or(0)).batch_io(!self.no_batch_io)
    }

    /// The root task's part of [`run`](Self::run).
    pub fn serve(
        &self,
        serve: impl FnOnce(Server<TcpListener>) -> io::Result<()>,
    ) -> io::Result<()> {
        // Whoever has read `listening on` may send a signal, so the handlers come first.
        let terminated = termination()?;
        log_dumps(Handle::current().expect("the root is a task"))?;
        let server = Server::new(self.listen.bind()?).drain_timeout(DRAIN_TIMEOUT);
        terminated.run(|| serve(server))
    }
}
