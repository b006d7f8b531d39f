//! Calls a tower service as a handler: its futures are polled in the request's own task.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::response::Parts;
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use tower_service::Service;
use withy_runtime::future::{Sleep, sleep_until};
use withy_runtime::{Cancelled, block_on, checkpoint, time};

use crate::connection::Connection;
#[cfg(feature = "axum")]
use crate::for_axum;
use crate::incoming::Incoming;
use crate::limits::Limits;
use crate::responder::{Out, Responder};
use crate::{Error, Result};

pub(crate) fn call<S, B>(
    mut service: S,
    mut request: Request<Incoming>,
    connection: &Connection,
    responder: &mut Responder<'_>,
    limits: &Limits,
) -> Result<()>
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<Error>>,
    B: Body<Error: Into<Error>>,
{
    #[cfg(feature = "tokio")]
    withy_runtime::internal::enter_tokio()?;
    request.extensions_mut().insert(connection.clone());
    responder.watch(request.body());
    #[cfg(feature = "axum")]
    let relay = {
        for_axum::offer_limit(&mut request);
        for_axum::offer_upgrade(&mut request)?
    };

    let client = Client { connection, patience: limits.idle_timeout };
    let response = block_on(async {
        client.wait(|context| service.poll_ready(context)).await?.map_err(Into::into)?;
        let mut response = pin!(service.call(request));
        client.wait(|context| response.as_mut().poll(context)).await?.map_err(Into::into)
    })??;
    #[cfg_attr(not(feature = "axum"), expect(unused_mut))]
    let (mut head, body) = response.into_parts();
    #[cfg_attr(not(feature = "axum"), expect(unused_mut))]
    let mut body = pin!(body);

    #[cfg(feature = "axum")]
    if let Some(error) = for_axum::Failure::take(&mut head.extensions) {
        // The handler's error says more than one in sending.
        let _ = send(head, body, responder, client);
        return Err(error);
    } else if responder.is_switch(&head)
        && let Some(talk) = for_axum::take_upgrade(body.as_mut()).or(relay)
    {
        return responder.upgrade(head, talk);
    }
    send(head, body, responder, client)
}

fn send<B: Body<Error: Into<Error>>>(
    head: Parts,
    mut body: Pin<&mut B>,
    responder: &mut Responder<'_>,
    client: Client<'_>,
) -> Result<()> {
    if body.is_end_stream() {
        // gRPC needs such a response to end with its head.
        return responder.send_bytes(head, Bytes::new());
    }
    let (length, mut first) = (body.size_hint().exact(), None);
    if length.is_some() && responder.has_body(&head) {
        // Most bodies are one piece that is there already.
        let poll = |context: &mut Context<'_>| Poll::Ready(body.as_mut().poll_frame(context));
        first = match block_on(poll_fn(poll))?.map(|frame| frame.map(simplify)) {
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && body.is_end_stream() => {
                return responder.send_bytes(head, frame.into_data().unwrap_or_default());
            }
            Poll::Ready(frame) => Some(frame.transpose()?),
            Poll::Pending => None,
        };
    }
    responder.stream(head, length, |out| block_on(copy(first, body, out, client))?)
}

fn simplify(frame: Result<Frame<impl Buf>, impl Into<Error>>) -> Result<Frame<Bytes>> {
    Ok(frame.map_err(Into::into)?.map_data(|mut data| data.copy_to_bytes(data.remaining())))
}

/// Writes the data of `body`, and gives its trailers. `polled` is what an earlier poll of it gave.
async fn copy(
    mut polled: Option<Option<Frame<Bytes>>>,
    mut body: Pin<&mut impl Body<Error: Into<Error>>>,
    out: &mut Out<'_>,
    client: Client<'_>,
) -> Result<Option<HeaderMap>> {
    loop {
        let frame = match polled.take() {
            Some(frame) => frame,
            None => {
                let frame = client.wait(|context| body.as_mut().poll_frame(context)).await?;
                frame.map(simplify).transpose()?
            }
        };
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => out.write_bytes(data)?,
            Some(Err(other)) => return Ok(other.into_trailers().ok()),
            None => return Ok(None),
        }
    }
}

#[derive(Clone, Copy)]
struct Client<'a> {
    connection: &'a Connection,
    /// How long a future may stay pending before it is dropped, if the client has left.
    patience: Duration,
}

impl Client<'_> {
    /// Awaits `poll`, unless that takes long and the client has left. Services count on being dropped then:
    /// a stream of events, say, has no other end.
    fn wait<T>(
        self,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> impl Future<Output = Result<T, Cancelled>> {
        let (mut deadline, mut alarm) = (None, None::<Sleep>);
        poll_fn(move |context| {
            // A blocking handler would take the alarm for a layer's timeout.
            drop(alarm.take());
            // It is also pending once before it runs, which is not worth an alarm.
            for _ in 0..1 + usize::from(deadline.is_none()) {
                if let Poll::Ready(output) = poll(context) {
                    return Poll::Ready(Ok(output));
                }
            }
            loop {
                let next = || time::now().checked_add(self.patience);
                let Some(at) = *deadline.get_or_insert_with(next) else { return Poll::Pending };
                ready!(Pin::new(alarm.insert(sleep_until(at))).poll(context));
                deadline = None;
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
