//! The pages, and what surrounds every request: a span, a timeout and a line of the log.

use std::io::Read;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tracing::Instrument;
use withy_http::{Connection, Incoming, Monitor, Result, StatusCode, blocking};

use crate::database::{Database, Unavailable};
use crate::live::{self, Room};

pub fn router(database: Database, monitor: Monitor, timeout: Duration) -> Router {
    let room = Room::new();
    let (counted_room, counted_database) = (room.clone(), database.clone());
    let monitor = monitor
        .gauge("websocket_clients", "Clients of /live", move || counted_room.clients())
        .gauge("database_connections", "Open connections", move || counted_database.connections());
    Router::new()
        .route("/health", get("ok\n"))
        .route("/metrics", get(monitor))
        .route("/live", get(blocking(live::admit)).with_state(room.clone()))
        .route("/notes", get(blocking(latest_notes)).post(blocking(add_note)))
        .fallback((StatusCode::NOT_FOUND, "there is no such page\n"))
        .layer(middleware::from_fn_with_state(timeout, surround))
        .with_state((database, room))
}

fn latest_notes(State((database, _)): State<(Database, Room)>) -> Result<String, Unavailable> {
    database.latest_notes()
}

fn add_note(
    State((database, room)): State<(Database, Room)>,
    mut body: Incoming,
) -> Result<Response> {
    let mut bytes = Vec::new();
    body.read_to_end(&mut bytes)?;
    let is_a_line = |note: &&str| !note.is_empty() && !note.contains(char::is_control);
    let Some(note) = str::from_utf8(&bytes).ok().map(str::trim).filter(is_a_line) else {
        return Ok((StatusCode::BAD_REQUEST, "a note is one line of UTF-8\n").into_response());
    };
    let added = database.add_note(note).inspect(|line| room.tell(line.trim_end()));
    Ok(added.map(|line| (StatusCode::CREATED, line)).into_response())
}

async fn surround(
    State(timeout): State<Duration>,
    connection: Connection,
    request: Request,
    next: Next,
) -> Response {
    // `?` escapes the path, which is the client's.
    let (method, path) = (request.method(), request.uri().path());
    let peer = connection.peer_addr().map(tracing::field::display);
    let (span, start) = (tracing::info_span!("request", %method, ?path, peer), Instant::now());
    let response = tokio::time::timeout(timeout, next.run(request)).instrument(span.clone()).await;
    let too_long = (StatusCode::SERVICE_UNAVAILABLE, "the request took too long\n");
    let response = response.map_err(|_| too_long).into_response();
    tracing::info!(parent: &span, status = response.status().as_u16(), time = ?start.elapsed(), "answered");
    response
}
