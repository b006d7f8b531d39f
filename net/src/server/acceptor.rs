//! Accepting clients. Each worker has a task for that, so one that is stuck keeps nobody out.
//!
//! If all of them waited for the listener, each client would wake every worker. So one *leads*, and the
//! others *stand by*: they nap for as long as they see the leader accept.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use withy_runtime::internal::{log, spawn_scoped_on, worker_index};
use withy_runtime::task::Builder;
use withy_runtime::{CancelToken, Scope, sleep};

use super::clients::Clients;
use super::listener::{self, Listener, Seal};
use super::protocol::Protocol;
use super::shortage::{Reserve, Shortage};

/// A client waits two of these at most for a leader that is stuck.
const NAP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Leader,
    Standby,
}

/// What a server's accepting tasks share.
pub(super) struct Acceptor {
    max_connections: usize,
    io_timeout: Option<Duration>,
    /// How many clients the leader has accepted.
    led: AtomicU64,
    no_socket: Shortage,
    stop: CancelToken,
}

pub(super) fn accepting_task() -> Builder {
    Builder::new().name("accept".to_owned())
}

impl Acceptor {
    pub(super) fn new(
        max_connections: usize,
        io_timeout: Option<Duration>,
        stop: &CancelToken,
    ) -> Self {
        let no_socket = Shortage::new("cannot accept a connection");
        Self { max_connections, io_timeout, led: AtomicU64::new(0), no_socket, stop: stop.clone() }
    }

    /// Starts a standby on `worker`.
    pub(super) fn stand_by<'scope, L: Listener + 'scope, P: Protocol<L::Stream>>(
        &'scope self,
        worker: usize,
        listener: Arc<L>,
        clients: &'scope Clients<'_, L::Stream, P>,
        tasks: &'scope Scope<'scope, '_>,
    ) {
        let accept = move || {
            if worker_index() == worker {
                // If the listener breaks, the leader finds that too.
                let _ = self.run(Role::Standby, &*listener, clients, tasks);
            } else if self.stop.run(|| sleep(NAP)).is_ok() {
                // The worker was busy, so another has stolen this task.
                self.stand_by(worker, listener, clients, tasks);
            }
        };
        if let Err(error) = spawn_scoped_on(accepting_task(), worker, tasks, accept) {
            log::warn!("worker {worker} will accept no connections: {error}");
        }
    }

    /// Accepts until the server stops, or the listener breaks.
    pub(super) fn run<'scope, L: Listener, P: Protocol<L::Stream>>(
        &self,
        role: Role,
        listener: &L,
        clients: &'scope Clients<'_, L::Stream, P>,
        tasks: &'scope Scope<'scope, '_>,
    ) -> io::Result<Infallible> {
        self.stop.run(|| self.accept_all(role, listener, clients, tasks))
    }

    fn accept_all<'scope, L: Listener, P: Protocol<L::Stream>>(
        &self,
        role: Role,
        listener: &L,
        clients: &'scope Clients<'_, L::Stream, P>,
        tasks: &'scope Scope<'scope, '_>,
    ) -> io::Result<Infallible> {
        let (mut led, mut reserve) = (0, Reserve::new());
        let take_place =
            || clients.roster.enter(self.max_connections).ok_or(ErrorKind::QuotaExceeded.into());
        loop {
            while role == Role::Standby && led != self.led.load(Relaxed) {
                led = self.led.load(Relaxed);
                sleep(NAP)?;
            }
            match listener.next_client(Seal::NEW, self.io_timeout, take_place) {
                Ok(client) => {
                    if role == Role::Leader {
                        self.led.fetch_add(1, Relaxed);
                    }
                    if P::SHEDS_IDLE && reserve.includes(L::number(Seal::NEW, &client.0)) {
                        clients.lobby.dismiss(reserve.batch());
                    }
                    clients.welcome(tasks, client)?;
                }
                Err(error) if error.kind() == ErrorKind::QuotaExceeded => {
                    clients.roster.wait_for_fewer_than(self.max_connections)?;
                }
                Err(error) if listener::is_passing(&error) => {}
                Err(error) if listener::is_final(&error) => return Err(error),
                Err(error) => {
                    if P::SHEDS_IDLE {
                        clients.lobby.dismiss(reserve.batch());
                    }
                    self.no_socket.back_off(&error, clients.roster)?;
                }
            }
        }
    }
}
