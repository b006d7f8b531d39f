//! `Connection` and `Incoming` as extractors.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use axum::RequestExt;
use axum::extract::{FromRequest, FromRequestParts, Request};
use bytes::Bytes;
use http::request::Parts;
use http_body::{Body as _, Frame};

use crate::connection::Connection;
use crate::incoming::{Broken, Fault, Incoming, Source};

/// Without a server, as in a test, it gives the default.
impl<S: Sync> FromRequestParts<S> for Connection {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(head.extensions.get::<Self>().cloned().unwrap_or_default())
    }
}

/// The body as the layers have left it. If one has decompressed it, the route's limit holds for the result too.
impl<S: Sync> FromRequest<S> for Incoming {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<Self, Infallible> {
        let source = Layered { body: Mutex::new(request.into_limited_body()), fault: None };
        Ok(Self::unlimited(Box::new(source)))
    }
}

struct Layered {
    /// The lock only makes it `Sync`.
    body: Mutex<axum::body::Body>,
    fault: Option<Fault>,
}

impl Layered {
    fn body(&self) -> MutexGuard<'_, axum::body::Body> {
        self.body.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Source for Layered {
    fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Broken>> {
        let body = self.body.get_mut().unwrap_or_else(PoisonError::into_inner);
        Poll::Ready(ready!(Pin::new(body).poll_frame(context)).transpose().map_err(|error| {
            self.fault = Some(Fault::of_layers(&error));
            Broken
        }))
    }

    fn remaining(&self) -> Option<u64> {
        self.body().size_hint().exact()
    }

    fn has_ended(&self) -> bool {
        self.body().is_end_stream()
    }

    fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }
}
