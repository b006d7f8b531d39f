//! A server's open connections: each has a task while it is busy, and waits in the lobby while it is idle.

use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use withy_runtime::internal::spawn_scoped_at;
use withy_runtime::task::{self, Builder};
use withy_runtime::{CancelToken, Cancelled, Scope};

use super::lobby::{Guest, Lobby};
use super::metrics::{Open, ServerMetrics};
use super::outcome::{self, Failed};
use super::protocol::{Idle, Peer, Protocol};
use super::roster::{Entry, Roster};
use super::shortage::Shortage;
use crate::trace::step;

/// `S` is the type of their streams.
pub(super) struct Clients<'a, S, P: Protocol<S>> {
    pub(super) roster: &'a Roster,
    pub(super) lobby: Lobby<Client<'a, S, P>>,
    metrics: &'a ServerMetrics,
    protocol: &'a P,
    /// Where dumps say that their tasks were spawned.
    origin: &'static Location<'static>,
    no_task: Shortage,
}

pub(super) struct Client<'a, S, P: Protocol<S>> {
    /// It comes first, so that the socket is closed before its place is free.
    session: P::Session,
    peer: Peer,
    is_new: bool,
    open: Open<'a>,
    entry: Entry<'a>,
}

impl<'a, S, P: Protocol<S>> Clients<'a, S, P> {
    pub(super) fn new(
        roster: &'a Roster,
        metrics: &'a ServerMetrics,
        protocol: &'a P,
        origin: &'static Location<'static>,
    ) -> Self {
        let no_task = Shortage::new("cannot start a connection's task");
        Self { roster, lobby: Lobby::new(), metrics, protocol, origin, no_task }
    }

    /// Starts to serve a connection that has just been accepted.
    pub(super) fn welcome<'scope>(
        &'scope self,
        tasks: &'scope Scope<'scope, '_>,
        (stream, peer, entry): (S, Peer, Entry<'a>),
    ) -> Result<(), Cancelled> {
        let (session, open) = (self.protocol.open(stream, &peer), self.metrics.note_accept());
        self.start(tasks, Client { session, peer, is_new: true, open, entry })
    }

    /// Gives `client` a task, and waits for a stack if there is none. A cancel of that wait drops the client.
    fn start<'scope>(
        &'scope self,
        tasks: &'scope Scope<'scope, '_>,
        client: Client<'a, S, P>,
    ) -> Result<(), Cancelled> {
        let name = client.name();
        // A failed spawn drops its closure, which must not take the client with it.
        let client = Arc::new(Mutex::new(Some(client)));
        loop {
            let (builder, client) = (Builder::new().name(name.clone()), Arc::clone(&client));
            let spawned = spawn_scoped_at(builder, self.origin, tasks, move || {
                let taken = client.lock().unwrap().take();
                self.serve(tasks, taken.expect("only one spawn succeeds"));
            });
            match spawned {
                Ok(_detached) => return Ok(()),
                Err(error) => self.no_task.back_off(&error, self.roster)?,
            }
        }
    }

    /// The body of a connection's task.
    fn serve<'scope>(&'scope self, tasks: &'scope Scope<'scope, '_>, mut client: Client<'a, S, P>) {
        loop {
            client.entry.set_task(task::current());
            if client.is_new {
                step!("accept from {:?}", client.peer);
            }
            let serve = || self.protocol.serve(client.session, client.entry.token());
            let Idle { session, until } = match outcome::catch(&client.peer, serve) {
                Ok(Some(idle)) => idle,
                ended => {
                    if let Err(Failed) = ended {
                        client.open.note_failure();
                    }
                    return step!("close");
                }
            };
            client.entry.set_task(None);
            let idle = Client { session, is_new: false, ..client };
            match self.lobby.wait(idle, until, |other| _ = self.start(tasks, other)) {
                Some(next) => client = next,
                None => return,
            }
            task::rename(client.name());
        }
    }
}

impl<S, P: Protocol<S>> Client<'_, S, P> {
    fn name(&self) -> String {
        use std::fmt::Write;
        let mut name = String::with_capacity(32);
        let _ = write!(name, "client {:?}", self.peer);
        name
    }
}

impl<S, P: Protocol<S>> Guest for Client<'_, S, P> {
    fn token(&self) -> &CancelToken {
        self.entry.token()
    }

    fn poll_input(&self, context: &mut Context<'_>) -> Poll<()> {
        P::poll_input(&self.session, context)
    }
}
