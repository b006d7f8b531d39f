//! The service that hyper calls for each request: it starts the handler's task, and awaits the head.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Version};
use http_body::Body as _;
use withy_runtime::internal::{spawn_scoped_local, yield_to_child};
use withy_runtime::sync::Semaphore;
use withy_runtime::task::Builder;
use withy_runtime::{Scope, is_cancelled};

use crate::activity::{Activity, InFlight, Working};
use crate::body::Upgrade;
use crate::connection::Connection;
use crate::exchange::{Content, End, Exchange};
use crate::handler::{self, Handler};
use crate::incoming::{Fault, Incoming};
use crate::leftovers::Leftovers;
use crate::limits::Limits;
use crate::outgoing::{Outgoing, Producer};
use crate::responder::refusal;

/// What the tasks of one connection's requests borrow.
pub(crate) struct Shared<'a> {
    pub(crate) handler: &'a Handler<'a>,
    pub(crate) limits: &'a Limits,
    pub(crate) connection: &'a Connection,
    /// A permit for each handler that may run. hyper counts a request only until the client gives it up,
    /// so without this a client could start any number of handlers that are slow to be cancelled.
    pub(crate) handlers: Semaphore,
}

pub(crate) struct Dispatcher<'scope, 'env> {
    pub(crate) tasks: &'scope Scope<'scope, 'env>,
    pub(crate) shared: &'env Shared<'env>,
    pub(crate) activity: &'scope Rc<Activity>,
    /// What is to have the connection once hyper has finished.
    pub(crate) upgrade: Cell<Option<Upgrade>>,
    /// On HTTP/2 only.
    pub(crate) leftovers: Option<Arc<Leftovers>>,
}

impl Dispatcher<'_, '_> {
    /// The future fails if there is no response, because the client has left.
    pub(crate) fn call(
        &self,
        request: Request<hyper::body::Incoming>,
    ) -> impl Future<Output = io::Result<Response<Outgoing>>> {
        let (in_flight, working) = (InFlight::new(self.activity), Working::new(self.activity));
        let started = self.start(request);
        async move {
            let _working = working;
            let (head, producer) = match started {
                Ok(mut producer) => {
                    let head = poll_fn(|context| producer.poll_head(context)).await;
                    (head.ok_or(io::ErrorKind::ConnectionAborted)?, Some(producer))
                }
                Err(refusal) => (*refusal, None),
            };
            Ok(head.map(|content| match content {
                Content::Whole(bytes) => Outgoing::whole(bytes, in_flight),
                Content::Streamed(length) => {
                    Outgoing::streamed(producer.expect("a refusal is whole"), length, in_flight)
                }
                Content::Upgrade(talk) => {
                    self.upgrade.set(Some(talk));
                    Outgoing::whole(Bytes::new(), in_flight)
                }
            }))
        }
    }

    fn start(
        &self,
        request: Request<hyper::body::Incoming>,
    ) -> Result<Producer, Box<Response<Content>>> {
        let Shared { handler, limits, connection, ref handlers } = *self.shared;
        let (method, version) = (request.method().clone(), request.version());
        let request = request.map(|body| Incoming::new(body, limits, self.leftovers.as_ref()));
        if request.body().size_hint().lower() > limits.max_body_size {
            let Fault { status, message, .. } = Fault::too_large(limits.max_body_size);
            log::debug!("refused a request from {}: {message}", connection.client());
            return Err(Box::new(refusal(&method, status, &message)));
        }
        let exchange = Arc::new(Exchange::default());
        let ours = exchange.clone();
        let work = move || match handlers.acquire() {
            Ok(_permit) if !is_cancelled() => {
                handler::respond(handler, request, connection, &exchange, limits.idle_timeout);
            }
            _ => exchange.put_end(End::Broken),
        };
        // HTTP/1 has one request at a time, which costs least on the connection's own worker, and at once:
        // most handlers then have their response before hyper first asks for it. HTTP/2's run side by
        // side, so on virtual threads each needs thread-locals of its own.
        let spawned = match version {
            Version::HTTP_2 => Builder::new().spawn_scoped(self.tasks, work),
            _ => spawn_scoped_local(Builder::new(), self.tasks, work).inspect(|_| yield_to_child()),
        };
        spawned.map(|task| Producer::new(ours, task.task().clone())).map_err(|error| {
            log::warn!("refused a request from {}: {error}", connection.client());
            Box::new(refusal(&method, StatusCode::SERVICE_UNAVAILABLE, "the server is overloaded"))
        })
    }
}
