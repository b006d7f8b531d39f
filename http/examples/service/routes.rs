//! The pages, and what surrounds every request: a span, a timeout, a count and a line of the log.

use std::io::Read;
use std::time::{Duration, Instant};

use withy_http::{Body, Connection, Incoming, Request, Response, Result, StatusCode};

use crate::database::{Database, Unavailable};
use crate::live::Room;
use crate::metrics::Metrics;

pub struct App {
    pub database: Database,
    pub room: Room,
    pub metrics: Metrics,
    pub timeout: Duration,
}

impl App {
    pub fn handle(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Result<Response<Body>> {
        // `?` escapes the path, which is the client's.
        let (method, path) = (request.method(), request.uri().path());
        let peer = connection.peer_addr().map(tracing::field::display);
        let _span = tracing::info_span!("request", %method, ?path, peer).entered();

        let start = Instant::now();
        let response =
            withy::with_timeout(self.timeout, || match self.route(request, connection) {
                Err(_) if withy::is_cancelled() => text(503, "the request took too long\n"),
                Err(error) if error.is::<Unavailable>() => {
                    tracing::warn!("{}", error.to_string().escape_debug());
                    text(503, "the database is unavailable\n")
                }
                outcome => outcome,
            });
        // Outside the timeout, a cancel means that the drain is over.
        withy::checkpoint()?;
        let response = response.inspect_err(|_| self.metrics.count_failure())?;
        self.metrics.count(response.status());
        tracing::info!(status = response.status().as_u16(), time = ?start.elapsed(), "answered");
        Ok(response)
    }

    fn route(&self, request: Request<Incoming>, connection: &Connection) -> Result<Response<Body>> {
        match (request.uri().path(), request.method().as_str()) {
            ("/health", "GET" | "HEAD") => text(200, "ok\n"),
            ("/metrics", "GET" | "HEAD") => {
                text(200, self.metrics.report(&self.database, &self.room))
            }
            ("/notes", "GET" | "HEAD") => text(200, self.database.latest_notes()?.concat()),
            ("/notes", "POST") => self.add_note(request.into_body()),
            ("/live", "GET") => match self.room.admit(&request, connection) {
                Some(switch) => Ok(switch),
                None => text(400, "expected a websocket\n"),
            },
            ("/health" | "/metrics", _) => not_allowed("GET, HEAD"),
            ("/notes", _) => not_allowed("GET, HEAD, POST"),
            ("/live", _) => not_allowed("GET"),
            _ => text(404, "there is no such page\n"),
        }
    }

    fn add_note(&self, mut body: Incoming) -> Result<Response<Body>> {
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes)?;
        let is_a_line = |note: &&str| !note.is_empty() && !note.contains(char::is_control);
        let Some(note) = str::from_utf8(&bytes).ok().map(str::trim).filter(is_a_line) else {
            return text(400, "a note is one line of UTF-8\n");
        };
        let line = self.database.add_note(note.to_owned())?;
        self.room.tell(line.trim_end());
        text(201, line)
    }
}

fn text(status: u16, text: impl Into<Body>) -> Result<Response<Body>> {
    let head = Response::builder().status(status);
    Ok(head.header("content-type", "text/plain; charset=utf-8").body(text.into())?)
}

fn not_allowed(allowed: &str) -> Result<Response<Body>> {
    let head = Response::builder().status(StatusCode::METHOD_NOT_ALLOWED).header("allow", allowed);
    Ok(head.body(format!("this page takes only {allowed}\n").into())?)
}
