//! Calls a tower service as a handler: its futures are polled in the request's own task.

use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::pin;

use bytes::Buf;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use tower_service::Service;
use withy_runtime::block_on;

use crate::connection::Connection;
use crate::incoming::Incoming;
use crate::responder::Responder;
use crate::{Error, Result};

pub(crate) fn call<S, B>(
    mut service: S,
    mut request: Request<Incoming>,
    connection: &Connection,
    responder: &mut Responder<'_>,
) -> Result<()>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<Error>>,
    B: Body<Error: Into<Error>>,
{
    request.extensions_mut().insert(connection.clone());
    let response = block_on(async {
        poll_fn(|context| service.poll_ready(context)).await?;
        service.call(request).await
    })?;
    let (head, body) = response.map_err(Into::into)?.into_parts();
    if body.is_end_stream() {
        // gRPC needs such a response to end with its head.
        return responder.send(Response::from_parts(head, crate::Body::empty()));
    }
    responder.stream(head, body.size_hint().exact(), |out| block_on(copy(body, out))?)
}

/// Writes the data of `body`, and gives its trailers.
async fn copy(
    body: impl Body<Error: Into<Error>>,
    out: &mut dyn Write,
) -> Result<Option<HeaderMap>> {
    let mut body = pin!(body);
    while let Some(frame) = poll_fn(|context| body.as_mut().poll_frame(context)).await {
        match frame.map_err(Into::into)?.into_data() {
            Ok(data) => drop(io::copy(&mut data.reader(), out)?),
            Err(other) => return Ok(other.into_trailers().ok()),
        }
    }
    Ok(None)
}
