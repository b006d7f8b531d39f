//! The notes in PostgreSQL, through the blocking crates `postgres` and `r2d2`.
//!
//! No cancel ends a wait inside those, so a handler whose request has timed out is left to end by itself. Such
//! handlers do not pile up: each either has one of the pool's connections, or soon gives up waiting.

use std::error::Error;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use r2d2::{CustomizeConnection, NopErrorHandler, Pool, PooledConnection};
use r2d2_postgres::PostgresConnectionManager;
use r2d2_postgres::postgres::{self, Client, Config, NoTls, Row};
use withy_http::StatusCode;

type Manager = PostgresConnectionManager<NoTls>;

const CONNECTIONS: u32 = 8;

/// How long a query waits for a connection. r2d2 tries to connect at least twice in that time.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Database(Pool<Manager>);

impl Database {
    /// It does not wait for the database, which may be down. That ends a statement after `timeout`.
    pub fn new(mut config: Config, timeout: Duration) -> Self {
        config.connect_timeout(PATIENCE);
        let pool = Pool::builder()
            .max_size(CONNECTIONS)
            .min_idle(Some(1))
            .connection_timeout(PATIENCE)
            .connection_customizer(Box::new(Setup { timeout }))
            // The last error is in that of each request which fails.
            .error_handler(Box::new(NopErrorHandler));
        Self(pool.build_unchecked(Manager::new(config, NoTls)))
    }

    /// Gives the note's line.
    pub fn add_note(&self, text: &str) -> Result<String, Unavailable> {
        let insert = "INSERT INTO notes (text) VALUES ($1) RETURNING id, text";
        line(&self.client()?.query_one(insert, &[&text])?)
    }

    /// The lines of the last hundred notes, newest first.
    pub fn latest_notes(&self) -> Result<String, Unavailable> {
        let select = "SELECT id, text FROM notes ORDER BY id DESC LIMIT 100";
        self.client()?.query(select, &[])?.iter().map(line).collect()
    }

    pub fn connections(&self) -> u64 {
        self.0.state().connections.into()
    }

    fn client(&self) -> Result<PooledConnection<Manager>, Unavailable> {
        let client = self.0.get()?;
        // A request that has timed out meanwhile begins no query.
        withy::checkpoint()?;
        Ok(client)
    }
}

fn line(row: &Row) -> Result<String, Unavailable> {
    Ok(format!("{} {}\n", row.try_get::<_, i64>("id")?, row.try_get::<_, &str>("text")?))
}

/// What each new connection does first.
#[derive(Debug)]
struct Setup {
    timeout: Duration,
}

impl CustomizeConnection<Client, postgres::Error> for Setup {
    fn on_acquire(&self, client: &mut Client) -> Result<(), postgres::Error> {
        // A little longer than the request's own, so that it only frees the connection.
        let millis = (self.timeout.as_millis() + 100).min(i32::MAX as u128);
        // Without the lock, two connections could both find the table missing.
        client.batch_execute(&format!(
            "SET statement_timeout = {millis};
             SET client_min_messages = warning;
             SELECT pg_advisory_xact_lock(hashtext('notes'));
             CREATE TABLE IF NOT EXISTS notes (id bigserial PRIMARY KEY, text text NOT NULL)"
        ))
    }
}

/// The database could not be reached, or has failed a query.
pub struct Unavailable(String);

impl<E: Error> From<E> for Unavailable {
    fn from(error: E) -> Self {
        Self(explain(&error))
    }
}

impl IntoResponse for Unavailable {
    fn into_response(self) -> Response {
        tracing::warn!("the database is unavailable: {}", self.0.escape_debug());
        (StatusCode::SERVICE_UNAVAILABLE, "the database is unavailable\n").into_response()
    }
}

/// An error with its source, which is where `postgres` keeps the details.
pub fn explain(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"))
}
