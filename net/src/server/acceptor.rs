//! Accepting clients. Each worker has a task for that, so one that is stuck keeps nobody out.
//!
//! If all of them waited for the listener, each client would wake every worker. So one *leads*, and the
//! others *stand by*: they nap for as long as they see the leader accept.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use withy_runtime::{Scope, sleep};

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
}

impl Acceptor {
    pub(super) fn new(max_connections: usize, io_timeout: Option<Duration>) -> Self {
        let no_socket = Shortage::new("cannot accept a connection");
        Self { max_connections, io_timeout, led: AtomicU64::new(0), no_socket }
    }

    /// Accepts until the caller is cancelled, or the listener breaks.
    pub(super) fn run<'scope, L: Listener, P: Protocol<L::Stream>>(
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
