//! Calls a tower service as a handler: its futures are polled in the request's own task.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use tower_service::Service;
use withy_runtime::future::sleep;
use withy_runtime::{Cancelled, block_on, checkpoint};

use crate::connection::Connection;
use crate::incoming::Incoming;
use crate::responder::{Out, Responder};
use crate::{Error, Result};

/// `patience` is how long a future may stay pending before it is dropped, if its client has left.
pub(crate) fn call<S, B>(
    mut service: S,
    mut request: Request<Incoming>,
    connection: &Connection,
    responder: &mut Responder<'_>,
    patience: Duration,
) -> Result<()>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<Error>>,
    B: Body<Error: Into<Error>>,
{
    request.extensions_mut().insert(connection.clone());
    let client = Client { connection, patience };
    block_on(async {
        client.wait(|context| service.poll_ready(context)).await?.map_err(Into::into)?;
        let mut response = pin!(service.call(request));
        client.wait(|context| response.as_mut().poll(context)).await?.map_err(Into::into)
    })?
    .and_then(|response| {
        let (head, body) = response.into_parts();
        if body.is_end_stream() {
            // gRPC needs such a response to end with its head.
            return responder.send_bytes(head, bytes::Bytes::new());
        }
        responder.stream(head, body.size_hint().exact(), |out| block_on(copy(body, out, client))?)
    })
}

/// Writes the data of `body`, and gives its trailers.
async fn copy(
    body: impl Body<Error: Into<Error>>,
    out: &mut Out<'_>,
    client: Client<'_>,
) -> Result<Option<HeaderMap>> {
    let mut body = pin!(body);
    while let Some(frame) = client.wait(|context| body.as_mut().poll_frame(context)).await? {
        match frame.map_err(Into::into)?.into_data() {
            Ok(mut data) => out.write_bytes(data.copy_to_bytes(data.remaining()))?,
            Err(other) => return Ok(other.into_trailers().ok()),
        }
    }
    Ok(None)
}

#[derive(Clone, Copy)]
struct Client<'a> {
    connection: &'a Connection,
    patience: Duration,
}

impl Client<'_> {
    /// Awaits `poll`, unless that takes long and the client has left. Services count on being dropped then:
    /// a stream of events, say, has no other end.
    fn wait<T>(
        self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> impl Future<Output = Result<T, Cancelled>> {
        let mut alarm = None;
        poll_fn(move |context| {
            if let Poll::Ready(output) = poll(context) {
                return Poll::Ready(Ok(output));
            }
            loop {
                ready!(Pin::new(alarm.get_or_insert_with(|| sleep(self.patience))).poll(context));
                alarm = None;
                if self.connection.presence.clone().is_gone() {
                    // That gives the error which a wait inside `gone` would.
                    let gone = self.connection.gone();
                    gone.cancel();
                    gone.run(checkpoint)?;
                }
            }
        })
    }
}
