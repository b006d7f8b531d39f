//! The notes in PostgreSQL, through the blocking crates `postgres` and `r2d2`.
//!
//! A handler on a virtual thread could call those directly. But no cancel ends a wait inside them, so a
//! database that has stopped answering would outlast the request's timeout and the drain. Each query
//! therefore gets a thread, adopted and so about as cheap as a task, which the handler can leave behind.
//! Those do not pile up: a thread either has one of the pool's connections, or soon gives up waiting.

use std::error::Error;
use std::time::Duration;
use std::{fmt, thread};

use r2d2::{CustomizeConnection, NopErrorHandler, Pool};
use r2d2_postgres::PostgresConnectionManager;
use r2d2_postgres::postgres::{self, Client, Config, NoTls, Row};
use withy::{CancelToken, channel};
use withy_http::Result;

const CONNECTIONS: u32 = 8;

/// How long a query waits for a connection. r2d2 tries to connect at least twice in that time.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Database(Pool<PostgresConnectionManager<NoTls>>);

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
        Self(pool.build_unchecked(PostgresConnectionManager::new(config, NoTls)))
    }

    /// Gives the note's line.
    pub fn add_note(&self, text: String) -> Result<String> {
        let insert = "INSERT INTO notes (text) VALUES ($1) RETURNING id, text";
        self.ask(move |client| line(&client.query_one(insert, &[&text])?))
    }

    /// The lines of the last hundred notes, newest first.
    pub fn latest_notes(&self) -> Result<Vec<String>> {
        let select = "SELECT id, text FROM notes ORDER BY id DESC LIMIT 100";
        self.ask(move |client| client.query(select, &[])?.iter().map(line).collect())
    }

    pub fn connections(&self) -> u32 {
        self.0.state().connections
    }

    /// Fails with `Unavailable`, or if the caller is cancelled. A query that has begun then goes on.
    fn ask<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Client) -> Result<T, postgres::Error> + Send + 'static,
    ) -> Result<T> {
        let (pool, (reply, replied), left) =
            (self.0.clone(), channel::bounded(1), CancelToken::new());
        let has_left = left.clone();
        thread::Builder::new().name("query".to_owned()).spawn(move || {
            let outcome = match pool.get() {
                Ok(_) if has_left.is_cancelled() => return,
                Ok(mut client) => query(&mut client).map_err(|error| Unavailable(explain(&error))),
                Err(error) => Err(Unavailable(explain(&error))),
            };
            let _ = reply.try_send(outcome);
        })?;
        Ok(replied.recv().inspect_err(|_| left.cancel())??)
    }
}

fn line(row: &Row) -> Result<String, postgres::Error> {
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
#[derive(Debug)]
pub struct Unavailable(String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the database is unavailable: {}", self.0)
    }
}

impl Error for Unavailable {}

/// An error with its source, which is where `postgres` keeps the details.
pub fn explain(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"))
}
