//! Runs a user's code, and turns its error or panic into a status and one line of the log.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{fmt, iter};

use http::Request;
use log::Level;
use withy_runtime::{Cancelled, is_cancelled};

use crate::Result;
use crate::body::Upgrade;
use crate::connection::Connection;
use crate::exchange::Exchange;
use crate::incoming::Incoming;
use crate::responder::Responder;
use crate::upgraded::Upgraded;

/// A user's function or tower service. As a trait object, it keeps hyper's code out of the user's build.
pub(crate) type Handler<'a> =
    dyn Fn(Request<Incoming>, &Connection, &mut Responder<'_>) -> Result<()> + Sync + 'a;

/// The body of a request's task.
pub(crate) fn respond(
    handler: &Handler<'_>,
    request: Request<Incoming>,
    connection: &Connection,
    exchange: &Exchange,
    idle_timeout: Duration,
) {
    let mut responder = Responder::new(exchange, &request, idle_timeout);
    let uri = request.uri().clone();
    let Err(failure) = attempt(|| handler(request, connection, &mut responder)) else { return };
    let client_has_left = is_cancelled();
    let is_excused = client_has_left || responder.fault().is_some();
    // The query is left out, since it may hold secrets.
    let (method, path) = (&responder.method, uri.path().escape_debug());
    failure.log(format_args!("{method} {path}"), connection, is_excused);
    responder.fail(client_has_left && !matches!(failure, Failure::Panic(_)));
}

pub(crate) fn run_upgrade(talk: Upgrade, stream: Upgraded, connection: &Connection) {
    if let Err(failure) = attempt(|| talk(stream)) {
        failure.log(format_args!("the upgraded connection"), connection, is_cancelled());
    }
}

enum Failure {
    Error(crate::Error),
    Panic(String),
}

fn attempt(work: impl FnOnce() -> Result<()>) -> Result<(), Failure> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|panic| {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(panic.downcast_ref::<&str>().copied());
            Failure::Panic(message.unwrap_or("(no message)").to_owned())
        })?
        .map_err(Failure::Error)
}

impl Failure {
    /// An error that `is_excused`, as the client's doing, is no news for the server's operator.
    ///
    /// The message is escaped, since it may quote what the client sent.
    fn log(&self, what: fmt::Arguments<'_>, connection: &Connection, is_excused: bool) {
        let (level, verb, message) = match self {
            Self::Panic(message) => (Level::Error, "panicked", message.clone()),
            Self::Error(error) => {
                let is_drained = connection.draining.is_cancelled() && is_a_cancel(&**error);
                let level = if is_excused || is_drained { Level::Debug } else { Level::Warn };
                (level, "failed", with_causes(&**error))
            }
        };
        log::log!(level, "{what} from {} {verb}: {}", connection.client(), message.escape_debug());
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

fn is_a_cancel(error: &(dyn Error + 'static)) -> bool {
    causes(error)
        .filter_map(|it| {
            it.downcast_ref().cloned().or_else(|| Cancelled::from_io(it.downcast_ref()?))
        })
        .any(|cancelled| !cancelled.is_timeout())
}

/// The messages of an error and its sources. Some errors quote their source, which is then left out.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    causes(error).skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
