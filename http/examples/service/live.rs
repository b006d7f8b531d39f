//! A websocket on which every client hears each new note, and whatever any of them says.
//!
//! A client is one task, which waits for its socket and for the room at once. The room waits for nobody:
//! a client that falls too far behind is closed.

use std::io::{self, ErrorKind};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use tungstenite::handshake::server::create_response_with_body;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tungstenite::{Message, Utf8Bytes, WebSocket};
use withy::channel::{Select, broadcast};
use withy::{CancelToken, with_timeout};
use withy_http::{Body, Connection, Result, StatusCode, Upgraded};

use crate::MAX_TEXT;

/// How many messages a client may fall behind, beyond what the kernel holds.
const BACKLOG: usize = 1024;

/// How long a client gets to take a message.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a client gets to take a close, and to answer it.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Room(broadcast::Sender<Utf8Bytes>);

impl Room {
    pub fn new() -> Self {
        Self(broadcast::channel(BACKLOG).0)
    }

    pub fn tell(&self, text: &str) {
        // It fails if nobody listens.
        let _ = self.0.send(text.into());
    }

    pub fn clients(&self) -> u64 {
        self.0.receiver_count() as u64
    }
}

/// Switches protocols, if `request` asks for a websocket.
pub fn admit(
    State(Room(room)): State<Room>,
    connection: Connection,
    request: Request,
) -> impl IntoResponse {
    // Subscribing now, a client hears all that is said once it has the response.
    let (heard, span) = (room.subscribe(), tracing::Span::current());
    let talk = move |stream| {
        let config = WebSocketConfig::default()
            .read_buffer_size(MAX_TEXT)
            .max_frame_size(Some(MAX_TEXT))
            .max_message_size(Some(MAX_TEXT));
        let socket = WebSocket::from_raw_socket(stream, Role::Server, Some(config));
        span.in_scope(|| Client { socket, room, heard }.attend(connection.draining()));
        Ok(())
    };
    create_response_with_body(&request, || Body::upgrade(talk))
        .map_err(|_| (StatusCode::BAD_REQUEST, "expected a websocket\n"))
}

struct Client {
    socket: WebSocket<Upgraded>,
    room: broadcast::Sender<Utf8Bytes>,
    heard: broadcast::Receiver<Utf8Bytes>,
}

impl Client {
    fn attend(mut self, draining: &CancelToken) {
        let error = draining.run(|| {
            loop {
                if let Err(error) = self.relay() {
                    break error;
                }
            }
        });
        tracing::debug!("the websocket ends: {}", error.to_string().escape_debug());
        let (code, reason) = match error.downcast_ref() {
            _ if draining.is_cancelled() => (CloseCode::Away, "the server is stopping"),
            _ if error.is::<broadcast::RecvError>() => (CloseCode::Policy, "too slow"),
            Some(tungstenite::Error::Capacity(_)) => (CloseCode::Size, "the message is too long"),
            _ => return,
        };
        let _ = with_timeout(FAREWELL, || {
            self.socket.close(Some(CloseFrame { code, reason: reason.into() }))?;
            // A close with input unread is a reset, which could cost the client the reason.
            io::copy(self.socket.get_mut(), &mut io::sink()).map_err(tungstenite::Error::Io)
        });
    }

    /// Passes on what there is in each direction, or waits until there may be something.
    fn relay(&mut self) -> Result<()> {
        match self.try_read()? {
            Some(Message::Text(text)) => self.room.send(text)?,
            Some(_) => {}
            // Only now does the descriptor tell the truth: no input is buffered above it.
            None => {
                let select = Select::new().readable(self.socket.get_ref(), |it| it.map(|()| None));
                let select = select.recv_broadcast(&mut self.heard, |heard| Ok(Some(heard)));
                if let Some(heard) = select.wait()?? {
                    self.send(heard?)?;
                }
            }
        }
        for _ in 0..self.heard.len() {
            let heard = self.heard.recv()?;
            self.send(heard)?;
        }
        // This also sends tungstenite's own answers, to a ping or a close.
        Ok(with_timeout(SEND_TIMEOUT, || self.socket.flush())?)
    }

    fn try_read(&mut self) -> Result<Option<Message>> {
        self.socket.get_ref().set_nonblocking(true)?;
        let read = self.socket.read();
        self.socket.get_ref().set_nonblocking(false)?;
        match read {
            Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            read => Ok(Some(read?)),
        }
    }

    fn send(&mut self, text: Utf8Bytes) -> Result<()> {
        Ok(with_timeout(SEND_TIMEOUT, || self.socket.write(Message::Text(text)))?)
    }
}
