//! One connection's life: its handshake, the choice of its protocol, and what it keeps while it is idle.

use std::io;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use withy_net::internal::{Idle, Peer, Protocol, into_stream};
use withy_runtime::{CancelToken, with_timeout};

use crate::connection::log_close;
use crate::handler::Site;
use crate::http1::{self, Next};
use crate::http2;
use crate::listener::Listener;
use crate::transport::{Cipher, Transport};

/// HTTP, on the connections of a listener `L`.
pub(crate) struct Http<'a, L> {
    pub(crate) site: Site<'a>,
    pub(crate) tls: Option<NewCipher>,
    pub(crate) listener: PhantomData<fn(L)>,
}

/// Makes a new connection's TLS.
type NewCipher = Box<dyn Fn() -> io::Result<Box<dyn Cipher>> + Sync>;

pub(crate) struct Session {
    peer: Option<SocketAddr>,
    stage: Stage,
}

enum Stage {
    Accepted(Transport),
    Http1(http1::Session),
    Http2(Box<http2::Session>),
}

impl<L: Listener> Protocol<L::Stream> for Http<'_, L> {
    type Session = Session;

    const SHEDS_IDLE: bool = true;

    fn open(&self, stream: L::Stream, peer: &Peer) -> Session {
        let transport = Transport { socket: into_stream::<L>(stream), tls: None };
        Session { peer: peer.ip(), stage: Stage::Accepted(transport) }
    }

    fn serve(&self, session: Session, draining: &CancelToken) -> io::Result<Option<Idle<Session>>> {
        let Session { peer, stage } = session;
        let idle = self.speak(stage, peer, draining).unwrap_or_else(|error| {
            log_close(peer, &error);
            None
        });
        Ok(idle.map(|Idle { session, until }| Idle {
            session: Session { peer, stage: session },
            until,
        }))
    }

    fn poll_input(session: &Session, context: &mut Context<'_>) -> Poll<()> {
        let transport = match &session.stage {
            Stage::Accepted(transport) => transport,
            Stage::Http1(session) => &session.transport,
            Stage::Http2(session) => &session.transport,
        };
        transport.poll_input(context)
    }
}

impl<L> Http<'_, L> {
    /// Takes the connection through its stages, until it has ended or is idle.
    fn speak(
        &self,
        mut stage: Stage,
        peer: Option<SocketAddr>,
        draining: &CancelToken,
    ) -> io::Result<Option<Idle<Stage>>> {
        let Self { site, .. } = self;
        loop {
            stage = match stage {
                Stage::Accepted(mut transport) => {
                    transport.socket.set_patience(Some(site.limits.idle_timeout))?;
                    if let Some(new_cipher) = &self.tls {
                        transport.tls = Some(new_cipher()?);
                        let shake_hands = || draining.run(|| transport.shake_hands());
                        with_timeout(site.limits.head_timeout, shake_hands).map_err(|error| {
                            io::Error::new(error.kind(), format!("no TLS handshake: {error}"))
                        })?;
                    }
                    Stage::Http1(http1::Session::new(Arc::new(transport), site))
                }
                // A client that has chosen HTTP/2 by ALPN sends the same preface as one with prior knowledge.
                Stage::Http1(mut session) => match session.serve(site, peer, draining)? {
                    Next::Closed => return Ok(None),
                    Next::Idle(until) => {
                        return Ok(Some(Idle { session: Stage::Http1(session), until }));
                    }
                    Next::Http2(early) => {
                        let transport = session.transport.clone();
                        Stage::Http2(http2::Session::new(transport, early, site.limits)?)
                    }
                },
                Stage::Http2(session) => {
                    let idle = session.serve(site, peer, draining)?;
                    return Ok(
                        idle.map(|it| Idle { session: Stage::Http2(it.session), until: it.until })
                    );
                }
            };
        }
    }
}
