//! Runs a user's code, and turns its error or panic into a status and one line of the log.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{fmt, iter};

use http::Request;
use withy_runtime::internal::log::{self, Level};
use withy_runtime::{Cancelled, Handle, is_cancelled, task};

use crate::Result;
use crate::body::Upgrade;
use crate::connection::{Connection, client};
use crate::counts::Counts;
use crate::incoming::{Fault, Incoming};
use crate::limits::Limits;
use crate::responder::{Outlet, Responder};
use crate::upgraded::Upgraded;

/// A user's function or tower service. As a trait object, it keeps the protocols' code out of the user's build.
pub(crate) type Handler<'a> =
    dyn Fn(Request<Incoming>, &Connection, &mut Responder<'_>) -> Result<()> + Sync + 'a;

/// What all of a server's connections share.
pub(crate) struct Site<'a> {
    pub(crate) handler: &'a Handler<'a>,
    pub(crate) limits: &'a Limits,
    /// The read and write timeout of an upgraded connection.
    pub(crate) io_timeout: Option<Duration>,
    pub(crate) drain_timeout: Duration,
    pub(crate) runtime: Handle,
    pub(crate) counts: Option<&'a Counts>,
}

/// What dumps, stall warnings and the log call a request: its method and its path. The query is left out,
/// since it may hold secrets.
#[derive(Default)]
pub(crate) struct TaskName(String);

impl TaskName {
    pub(crate) fn of(request: &Request<Incoming>) -> Self {
        Self([request.method().as_str(), " ", request.uri().path()].concat())
    }

    /// Makes it the name of `request`, and of the caller's task.
    #[inline]
    pub(crate) fn set(&mut self, request: &Request<Incoming>) {
        let (method, path) = (request.method().as_str(), request.uri().path());
        if self.0.strip_prefix(method).and_then(|rest| rest.strip_prefix(' ')) != Some(path) {
            self.0.clear();
            self.0.reserve(method.len() + 1 + path.len());
            self.0.extend([method, " ", path]);
            task::rename(&self.0);
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// Has the handler answer `request`, and answers in its place if it fails.
#[inline]
pub(crate) fn respond(
    site: &Site<'_>,
    request: Request<Incoming>,
    connection: &Connection,
    outlet: &mut dyn Outlet,
    name: &TaskName,
) {
    let mut responder = Responder::new(outlet, &request, site.counts);
    if let Err(failure) = attempt(|| (site.handler)(request, connection, &mut responder)) {
        let is_excused = responder.is_client_at_fault() || is_cancelled();
        let level =
            failure.log(format_args!("{}", name.as_str().escape_debug()), connection, is_excused);
        site.counts.filter(|_| level <= Level::Warn).inspect(|counts| counts.note_failure());
        // A handler that was cancelled has outlasted the drain, and its connection is cut.
        if !is_cancelled() || matches!(failure, Failure::Panic(_)) {
            responder.fail();
        }
    }
}

/// Answers a request whose `Content-Length` is above the limit.
#[cold]
pub(crate) fn refuse_body(max_size: u64, connection: &Connection, responder: &mut Responder<'_>) {
    let Fault { status, message, .. } = Fault::too_large(max_size);
    log::debug!("refused a request from {}: {message}", client(connection.peer));
    responder.refuse(status, &message);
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

#[inline]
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
    /// An error that `is_excused`, as the client's doing, is no news for the server's operator. Gives the level.
    ///
    /// The message is escaped, since it may quote what the client sent.
    #[cold]
    fn log(&self, what: fmt::Arguments<'_>, connection: &Connection, is_excused: bool) -> Level {
        let (level, verb, message) = match self {
            Self::Panic(message) => (Level::Error, "panicked", message.clone()),
            Self::Error(error) => {
                let is_leaving =
                    || connection.draining.is_cancelled() || connection.presence.clone().is_gone();
                let is_excused = is_excused || (is_a_cancel(&**error) && is_leaving());
                let level = if is_excused { Level::Debug } else { Level::Warn };
                (level, "failed", with_causes(&**error))
            }
        };
        log::log!(
            level,
            "{what} from {} {verb}: {}",
            client(connection.peer),
            message.escape_debug()
        );
        level
    }
}

pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// Whether this is how a wait fails inside `Connection::draining` or `Connection::gone`.
fn is_a_cancel(error: &(dyn Error + 'static)) -> bool {
    causes(error)
        .filter_map(|it| {
            it.downcast_ref().cloned().or_else(|| Cancelled::from_io(it.downcast_ref()?))
        })
        .any(|cancelled| !cancelled.is_timeout())
}

/// The messages of an error and its sources. Some errors quote their source, which is then left out.
fn with_causes(error: &(dyn Error + 'static)) -> String {
    causes(error).skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
